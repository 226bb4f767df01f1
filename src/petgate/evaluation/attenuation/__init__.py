"""The harness and gate for attenuation correction."""
