"""These modules run models on ONNX Runtime."""
