"""Builds small real LiteRT models from the schema that it ships."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def _make(kind, **fields):
    made = kind()
    vars(made).update(fields)
    return made


class _Model:
    def __init__(self):
        self.codes, self.graphs, self.buffers = [], [], [schema.BufferT()]

    def tensor(self, name, shape, dtype="float32", values=None, quantisation=None, **more):
        if values is not None:
            self.buffers.append(_make(schema.BufferT, data=np.frombuffer(np.array(values, dtype).tobytes(), np.uint8)))
        if quantisation:
            scale, zero = quantisation
            more["quantization"] = _make(schema.QuantizationParametersT, scale=[scale], zeroPoint=[zero])
        buffer = 0 if values is None else len(self.buffers) - 1
        kind = getattr(schema.TensorType, dtype.upper())
        return _make(schema.TensorT, name=name, shape=shape, type=kind, buffer=buffer, **more)

    def operator(self, name, inputs, outputs, options=None, version=1, **settings):
        code = getattr(schema.BuiltinOperator, name)
        self.codes.append(
            _make(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=min(code, 127), version=version)
        )
        made = _make(schema.OperatorT, opcodeIndex=len(self.codes) - 1, inputs=inputs, outputs=outputs)
        if options:
            made.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            made.builtinOptions = _make(getattr(schema, f"{options}T"), **settings)
        return made

    def graph(self, tensors, operators, inputs=(), outputs=()):
        fields = {"tensors": tensors, "operators": operators, "inputs": list(inputs), "outputs": list(outputs)}
        self.graphs.append(_make(schema.SubGraphT, **fields))

    def save(self, path, **more):
        fields = {"operatorCodes": self.codes, "subgraphs": self.graphs, "buffers": self.buffers}
        builder = flatbuffers.Builder()
        builder.Finish(_make(schema.ModelT, version=3, **fields, **more).Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return str(path)


def save_tflite(path, weights, *, quantised=False):
    """Save a model of y = x @ weights.T."""
    model, (outputs, inputs), dtype = _Model(), weights.shape, "int8" if quantised else "float32"
    stored = np.round(weights / 0.25) if quantised else weights
    tensors = [
        model.tensor("x", [1, inputs], dtype, None, quantised and (0.05, 3), shapeSignature=[-1, inputs]),
        model.tensor("w", [outputs, inputs], dtype, stored, quantised and (0.25, 0)),
        model.tensor("y", [1, outputs], dtype, None, quantised and (0.25, 3), shapeSignature=[-1, outputs]),
    ]
    model.graph(tensors, [model.operator("FULLY_CONNECTED", [0, 1, -1], [2], "FullyConnectedOptions", 4)], [0], [2])
    return model.save(path)


def save_fused_sum(path):
    """Save a model whose y is x plus the last y, which a fused RNN has left behind."""
    model = _Model()
    tensors = [
        model.tensor("x", [1, 1]),
        model.tensor("weights", [1, 1], values=1),
        model.tensor("recurrent", [1, 1], values=1),
        model.tensor("bias", [1], values=0),
        model.tensor("hidden", [1, 1], isVariable=True),
        model.tensor("y", [1, 1]),
    ]
    model.graph(tensors, [model.operator("RNN", [0, 1, 2, 3, 4], [5], "RNNOptions")], [0], [5])
    return model.save(path)


def save_declared_sum(path):
    """Save a model whose y is the sum of every x so far, in a variable that the model declares."""
    model = _Model()

    def handle(at):
        return model.operator("VAR_HANDLE", [], [at], "VarHandleOptions", container="", sharedName="total")

    tensors = [model.tensor(name, [1, 1]) for name in ("x", "before", "y")] + [model.tensor("total", [], "resource")]
    operators = [
        model.operator("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=1),
        handle(3),
        model.operator("READ_VARIABLE", [3], [1]),
        model.operator("ADD", [0, 1], [2], "AddOptions"),
        model.operator("ASSIGN_VARIABLE", [3, 2], []),
    ]
    model.graph(tensors, operators, [0], [2])
    first = [model.tensor("total", [], "resource"), model.tensor("zero", [1, 1], values=0)]
    model.graph(first, [handle(0), model.operator("ASSIGN_VARIABLE", [0, 1], [])])
    return model.save(path)


def save_pixel_reader(path):
    """Save a model that gives (pixel − 128) / 128 for one uint8 pixel, named `image` or `serving_default_image:0`."""
    model, shape = _Model(), [1, 1, 1, 3]
    tensors = [model.tensor("serving_default_image:0", shape, "uint8", None, (1 / 128, 128)), model.tensor("y", shape)]
    model.graph(tensors, [model.operator("DEQUANTIZE", [0], [1])], [0], [1])
    ends = [[_make(schema.TensorMapT, name=name, tensorIndex=i)] for i, name in enumerate(["image", "y"])]
    signature = _make(schema.SignatureDefT, inputs=ends[0], outputs=ends[1], signatureKey="serving_default")
    return model.save(path, signatureDefs=[signature])
