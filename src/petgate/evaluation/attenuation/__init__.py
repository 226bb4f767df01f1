"""What attenuation correction gives the harness: its scores, its rules and its figures."""
