"""DICOM in and out: series, their geometry, SUV, structures and derived images."""

import logging

# These libraries log header values, which may name a patient.
for _library in ("pydicom", "highdicom"):
    logging.getLogger(_library).propagate = False
    logging.getLogger(_library).addHandler(logging.NullHandler())
