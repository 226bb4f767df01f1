"""Images with their geometry: NIfTI, DICOM, SUV, masks and resampling."""
