"""Which node is wrong? Tensors of two ONNX runs are matched by name, and each node is fed the reference's inputs."""
