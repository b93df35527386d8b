"""Builds small real models."""

import numpy as np
import onnx

SAMPLE = {"x": {"random": "normal", "shape": [4, 16]}}


def save_onnx(path, graph, weights=None, opsets='"": 21', ir_version=10, **how):
    model = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{opsets}]> {graph}")
    for name, values in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    for node in model.graph.node:
        node.name = f"/block/{node.output[0]}/{node.op_type}"
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **how)
    return str(path)


def save_chain(path, depth=3, edit=None, **how):
    """Save a model that takes x[n, 16] through dense layers to y. `edit` may change the dict of weights."""
    random = np.random.default_rng(7)
    weights = {f"w{i}": (random.standard_normal((16, 16)) / 4).astype("f4") for i in range(depth)}
    if edit:
        edit(weights)
    names = ["x", *(f"a{i}" for i in range(depth - 1)), "y"]
    body = " ".join(f"p{i} = MatMul({names[i]}, w{i}) {names[i + 1]} = Softsign(p{i})" for i in range(depth))
    return save_onnx(path, f"chain (float[n, 16] x) => (float[n, 16] y) {{ {body} }}", weights, **how)


def nudge(name):
    def edit(weights):
        weights[name][3, 5] += 1

    return edit


def save_ir_sum(path):
    """Save a model whose y is the sum of every x so far, which OpenVINO keeps in a variable."""
    import openvino as ov
    from openvino import opset6, opset13

    info = ov.op.util.VariableInfo()
    info.data_shape, info.data_type, info.variable_id = ov.PartialShape([1, 1]), ov.Type.f32, "total"
    variable, x = ov.op.util.Variable(info), opset13.parameter([1, 1], np.float32, name="x")
    total = opset13.add(opset6.read_value(opset13.constant(np.zeros((1, 1), "f4")), variable), x)
    ov.save_model(ov.Model([opset13.result(total)], [opset6.assign(total, variable)], [x]), path)
    return str(path)
