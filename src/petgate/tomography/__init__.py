"""The physics of a PET scanner, for the simulator and the `physics` model: NumPy, SciPy and torch only."""
