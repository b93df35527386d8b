"""Loads a Hugging Face checkpoint, exports it to ONNX and quantises it. Needs the `export` extra."""


def load(repo, revision, task, **options):
    """`task` completes the name of a class of transformers: AutoModelFor…"""
    import transformers

    if "backbone_config" in options:
        options["backbone_config"] = transformers.AutoConfig.for_model(**options["backbone_config"])
    kind = getattr(transformers, f"AutoModelFor{task}")
    return kind.from_pretrained(repo, revision=revision, use_safetensors=True, **options)


def export(folder, checkpoint, inputs, outputs):
    """`inputs` has a shape for each, in which an axis of any size is {its name: a size to trace with}."""
    import torch

    examples, open_axes = {}, {}
    for name, shape in inputs.items():
        open_axes[name] = {axis: next(iter(size)) for axis, size in enumerate(shape) if isinstance(size, dict)}
        sizes = [next(iter(size.values())) if isinstance(size, dict) else size for size in shape]
        examples[name] = torch.ones(sizes, dtype=torch.float32 if name.endswith("_values") else torch.int64)
    if "attention_mask" in examples:
        examples["attention_mask"][-1, -1] = 0  # With padding, so that the masking is traced.
    program = torch.onnx.export(
        load(**checkpoint).eval(), kwargs=examples, output_names=outputs, dynamic_shapes=open_axes, verbose=False
    )
    while len(program.model.graph.outputs) > len(outputs):  # Such as hidden states.
        program.model.graph.outputs.pop()
    program.save(folder / "fp32.onnx", external_data=False)
    return folder / "fp32.onnx"


def quantise(folder, source, **options):
    """Dynamically: activations get their scales from each batch, so results depend on what shares one."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source)
    del model.graph.value_info[:]  # The quantiser transposes weights, and then trips over their recorded shapes.
    quantization.quantize_dynamic(model, folder / "int8.onnx", weight_type=quantization.QuantType.QInt8, **options)
    return folder / "int8.onnx"


def quantise_products(folder, source):
    """Convolutions stay in float32. Weights get seven bits, since eight can overflow on a CPU without VNNI."""
    return quantise(folder, source, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)


def quantise_weights(folder, source, smallest=0):
    """With a scale for each channel. Activations stay in float32, as do weights of fewer values than `smallest`."""
    import numpy as np
    import onnx

    model = onnx.load(source)
    channel_axes = {"Conv": 0, "Gemm": 0, "MatMul": -1}
    axis_of = {node.input[1]: channel_axes[node.op_type] for node in model.graph.node if node.op_type in channel_axes}
    for tensor in [each for each in model.graph.initializer if each.name in axis_of]:
        name, weights = tensor.name, onnx.numpy_helper.to_array(tensor)
        if weights.size < smallest:
            continue
        axis = axis_of[name] % weights.ndim
        others = tuple(each for each in range(weights.ndim) if each != axis)
        scale = np.abs(weights).max(axis=others, keepdims=True).clip(min=1e-12) / 127
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.round(weights / scale).astype(np.int8), f"{name}.int8"))
        model.graph.initializer.append(onnx.numpy_helper.from_array(scale.ravel(), f"{name}.scale"))
        inputs = [f"{name}.int8", f"{name}.scale"]
        node = onnx.helper.make_node("DequantizeLinear", inputs, [name], f"{name}.dequantise", axis=axis)
        model.graph.node.insert(0, node)
    onnx.save(model, folder / "int8.onnx")
    return folder / "int8.onnx"
