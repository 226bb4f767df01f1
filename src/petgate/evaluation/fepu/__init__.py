"""What FEPU labelling gives the harness: its scores, its rules and its figures."""
