"""These modules read ONNX files for any runtime, and hold the evaluator that ships with onnx."""
