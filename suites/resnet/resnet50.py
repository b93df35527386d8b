"""How ResNet-50 is quantised, and how its logits are compared."""

import numpy as np


def quantise(folder, source):
    """Weights only, with a scale for each channel: that needs no images to calibrate on."""
    import onnx

    model = onnx.load(source)
    kernels = {node.input[1] for node in model.graph.node if node.op_type in ("Conv", "Gemm")}
    for tensor in [each for each in model.graph.initializer if each.name in kernels]:
        name, weights = tensor.name, onnx.numpy_helper.to_array(tensor)
        scale = np.abs(weights).max(axis=tuple(range(1, weights.ndim)), keepdims=True).clip(min=1e-12) / 127
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.round(weights / scale).astype(np.int8), f"{name}.int8"))
        model.graph.initializer.append(onnx.numpy_helper.from_array(scale.ravel(), f"{name}.scale"))
        inputs = [f"{name}.int8", f"{name}.scale"]
        model.graph.node.insert(
            0, onnx.helper.make_node("DequantizeLinear", inputs, [name], f"{name}.dequantise", axis=0)
        )
    onnx.save(model, folder / "int8.onnx")
    return folder / "int8.onnx"


def centre(outputs, inputs):
    """Softmax ignores a row's mean, so leave it out."""
    return {"logits": outputs["logits"] - outputs["logits"].mean(axis=1, keepdims=True)}
