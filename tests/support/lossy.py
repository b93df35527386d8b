"""Builds a small network in which some layers suffer from low precision, and shrinks it with ONNX Runtime's tools."""

import logging

import numpy as np
import onnx
from onnxruntime import quantization

from models import save_onnx

WIDTH, DEPTH = 64, 6
SAMPLES = {"format": "arrays", "inputs": {"x": {"random": "normal", "shape": [64, WIDTH]}}, "batch": 8}
# Each form's layers that are made to suffer, and a gate in decibels that the others leave room for.
PLANTED = {"static": ([3], 18), "dynamic": ([1, 4], 22), "four_bits": ([2], 8), "float16": ([3], 35)}
_LAYER = "p{i} = MatMul({x}, w{i}) a{i} = Tanh(p{i}) "
_NORMALISING = """p{i} = MatMul({x}, w{i}) s{i} = Mul(p{i}, p{i}) m{i} = ReduceMean(s{i}, one)
    r{i} = Sqrt(m{i}) a{i} = Div(p{i}, r{i}) """


def save_source(path, form, planted=None, opsets='"": 21'):
    weights = np.random.default_rng(0).normal(0, WIDTH**-0.5, (DEPTH, WIDTH, WIDTH)).astype("f4")
    weights[:, :, ::16] = 0  # These features are always zero, so the weights that read them change no answer.
    for i in PLANTED[form][0] if planted is None else planted:
        if form == "static":  # One huge activation, which nothing reads, takes up its tensor's whole range.
            weights[i, :, 1] *= 50
            weights[i + 1, 1] = 0
        elif form == "float16":  # The squares exceed 65,504.
            weights[i] *= 1000
        else:  # Outlying weights make the steps of all the others coarse.
            weights[i, ::16] = np.sign(weights[i, ::16]) * (12 if form == "dynamic" else 3)
    layer, constants = (_NORMALISING, {"one": [1]}) if form == "float16" else (_LAYER, {})
    body = "".join(layer.format(i=i, x=f"a{i - 1}" if i else "x") for i in range(DEPTH))
    graph = f"g (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{ {body} y = Neg(a{DEPTH - 1}) }}"
    return save_onnx(path, graph, constants | {f"w{i}": each for i, each in enumerate(weights)}, opsets)


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, shape):
        self._batches = iter([{"x": np.random.default_rng(1).standard_normal(shape, "f4")}])

    def get_next(self):
        return next(self._batches, None)


def shrink(form, source, target, exclude=(), shape=(256, WIDTH), **settings):
    """Weights get seven bits or no sign, since eight signed ones overflow on a CPU without VNNI."""
    logging.disable(logging.WARNING)
    if form == "static":
        how = {"per_channel": True, "reduce_range": True, "nodes_to_exclude": list(exclude)}
        quantization.quantize_static(source, target, _Reader(shape), **how, **settings)
    elif form == "dynamic":
        how = {"weight_type": quantization.QuantType.QUInt8, "nodes_to_exclude": list(exclude)}
        quantization.quantize_dynamic(source, target, **how, **settings)
    elif form == "four_bits":
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        (tool := MatMulNBitsQuantizer(onnx.load(source), block_size=16, nodes_to_exclude=list(exclude))).process()
        onnx.save(tool.model.model, target)
    else:
        from onnxruntime.transformers.onnx_model import OnnxModel

        half = OnnxModel(onnx.load(source))
        half.convert_float_to_float16(False, **{"keep_io_types": True, "node_block_list": list(exclude), **settings})
        half.topological_sort()
        onnx.save(half.model, target)
    logging.disable(logging.NOTSET)
    return str(target)


def lossy_case(project, form, **keys):
    shrink(form, save_source(project / "source.onnx", form), project / "small.onnx")
    sides = {"model": "small.onnx", "reference": {"model": "source.onnx", "options": {}}}
    options = {"options": {"round_float16": True}} if form == "float16" else {}
    return {
        "name": "a",
        **sides,
        **options,
        "dataset": SAMPLES,
        "compare": {"mode": "snr", "min_db": PLANTED[form][1]},
        **keys,
    }


def mend(project, case, *words):
    """Check what every run of `mend` must hold, and return it with its record."""
    project.write("suite.yaml", [case])
    done = project.cli("mend", "suite.yaml", *words, out="cure")
    found, model = done.load("mend.json"), done.folder / "mended.onnx"
    assert (done.code, model.exists()) == (0 if found["mended"] or found["passed"] else 1, found["mended"])
    assert "couldn't be run" not in done.stdout
    if found["mended"]:
        onnx.checker.check_model(model, full_check=True)
        assert found["bytes"]["mended"] == sum(file.stat().st_size for file in done.folder.glob("mended.*"))
        assert project.run([{**case, "model": str(model)}]).ends == {"a": "passed"}
    return done, found
