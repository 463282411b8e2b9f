"""What a run gives back: the finished model, its summary, the report and ONNX."""
