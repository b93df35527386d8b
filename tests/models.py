"""Small real models."""

import numpy as np
import onnx

SAMPLE = {"x": {"random": "normal", "shape": [4, 16]}}


def save_onnx(path, graph, weights=None, opsets='"": 21', **how):
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {graph}")
    for name, values in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    for node in model.graph.node:
        node.name = f"/block/{node.output[0]}/{node.op_type}"
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **how)
    return str(path)


def save_chain(path, depth=3, edit=None, **how):
    """x[n, 16] → y, through dense layers. `edit` may change the dict of weights."""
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


def save_tflite(path, weights, *, quantised=False):
    """y = x @ weights.T, built from the schema that LiteRT ships."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    def make(kind, **fields):
        made = kind()
        vars(made).update(fields)
        return made

    def tensor(name, shape, buffer, scale):
        parameters = make(schema.QuantizationParametersT, scale=[scale], zeroPoint=[0 if buffer else 3])
        kind = schema.TensorType.INT8 if quantised else schema.TensorType.FLOAT32
        signature = shape if buffer else [-1, shape[1]]
        return make(
            schema.TensorT,
            name=name,
            shape=shape,
            shapeSignature=signature,
            buffer=buffer,
            type=kind,
            quantization=parameters if quantised else None,
        )

    stored = np.round(weights / 0.25).astype("i1") if quantised else weights.astype("f4")
    outputs, inputs = weights.shape
    code = schema.BuiltinOperator.FULLY_CONNECTED
    operator = make(
        schema.OperatorT,
        inputs=[0, 1, -1],
        outputs=[2],
        builtinOptionsType=schema.BuiltinOptions.FullyConnectedOptions,
        builtinOptions=schema.FullyConnectedOptionsT(),
    )
    tensors = [
        tensor("x", [1, inputs], 0, 0.05),
        tensor("w", [outputs, inputs], 1, 0.25),
        tensor("y", [1, outputs], 0, 0.25),
    ]
    model = make(
        schema.ModelT,
        version=3,
        operatorCodes=[make(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code, version=4)],
        subgraphs=[make(schema.SubGraphT, tensors=tensors, inputs=[0], outputs=[2], operators=[operator])],
        buffers=[schema.BufferT(), make(schema.BufferT, data=np.frombuffer(stored.tobytes(), np.uint8))],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return str(path)
