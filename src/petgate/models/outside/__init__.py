"""Models that were made elsewhere: an ONNX file, or a program."""
