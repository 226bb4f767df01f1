"""Organ and lesion masks from any tool, on the grid of a PET."""
