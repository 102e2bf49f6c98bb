"""Write a network for tables as an ONNX graph."""
