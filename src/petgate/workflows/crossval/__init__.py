"""Cross-validation by patient: dividing the cohort, one fold's work, and pooling the results."""
