"""Attenuation correction without a CT. Needs only torch, NumPy, SciPy and safetensors."""
