"""Converting a pipeline's model functions to ONNX, and running them in ONNX Runtime."""
