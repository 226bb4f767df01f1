"""Simulated PET/CT exams: a random anatomy, imaged through a model of the scanner's physics."""
