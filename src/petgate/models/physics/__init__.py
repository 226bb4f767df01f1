"""The `physics` model: a network finds the anatomy, and the scanner's physics does the correcting."""
