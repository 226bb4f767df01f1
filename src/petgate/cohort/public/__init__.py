"""Paired scans from the public collections of the NCI Imaging Data Commons (IDC)."""
