"""The table of scans, and the checks that it must pass."""
