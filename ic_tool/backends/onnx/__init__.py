"""An ONNX model as a torch module: onnxruntime runs the graph, and torch repeats its last few nodes."""
