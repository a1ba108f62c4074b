"""Write a graph as an ONNX model. This package requires the `onnx` extra."""
