"""Writes a whole model for onnxruntime. Each function mirrors the NumPy code of one record."""
