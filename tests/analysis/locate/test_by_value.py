"""Two graphs whose names say nothing, or mislead."""

import numpy as np
import pytest

from locating import locate
from models import save_onnx

WEIGHTS = np.random.default_rng(0).normal(0, 0.2, (4, 16, 16)).astype("f4")


def save_net(path, seed, weights=WEIGHTS, bends=("Tanh",) * 4, ending=""):
    """Return the file, and its tensors' names: three for each layer. Graphs of other seeds use them in other orders."""
    random = np.random.default_rng(seed)
    names, stored = [f"t{i}" for i in random.permutation(12)], [f"w{i}" for i in random.permutation(4)]
    body, x = "", "x"
    for weight, bend, product, bent, total in zip(stored, bends, names[::3], names[1::3], names[2::3], strict=True):
        body, x = (
            f"{body} {product} = MatMul({x}, {weight}) {bent} = {bend}({product}) {total} = Add({bent}, {x})",
            total,
        )
    graph = f"g (float[n, 16] x) => (float[n, 16] y) {{ {body} y = {ending or 'Identity'}({x}) }}"
    return save_onnx(path, graph, dict(zip(stored, weights, strict=True))), names


def spoil(layer, change):
    weights = WEIGHTS.copy()
    weights[layer] = change(weights[layer])
    return weights


@pytest.mark.parametrize(
    ("fault", "tensor", "differing"),
    [
        ({"weights": spoil(2, lambda w: w + 0.01 * np.eye(16, k=15))}, 6, [1]),
        ({"weights": spoil(1, np.transpose)}, 3, [240]),
        ({"weights": spoil(0, lambda w: -w)}, 0, [256]),
        ({"bends": ("Tanh", "Tanh", "Softsign", "Tanh")}, 7, []),
        ({"bends": ("Tanh", "Cos", "Cos", "Cos")}, 4, []),
    ],
    ids=["one value", "transposed", "negated", "a near operator", "a far one in most layers"],
)
def test_the_fault_is_named_and_only_its_own_weights(project, fault, tensor, differing):
    (source, _), (port, names) = save_net(project / "source.onnx", 1), save_net(project / "port.onnx", 2, **fault)
    culprit = locate(project, model=port, reference={"model": source})["culprit"]
    assert (culprit["tensor"], culprit["certain"]) == (names[tensor], True)
    assert [each["differing"] for each in culprit["weights"]] == differing


@pytest.mark.parametrize("runtime", ["onnx", "openvino"])
def test_a_sound_graph_is_not_blamed(project, runtime):
    (source, _), (port, _) = save_net(project / "source.onnx", 1), save_net(project / "port.onnx", 2)
    assert (
        locate(project, model=port, runtime=runtime, reference={"model": source, "runtime": "onnxruntime"})["culprit"]
        is None
    )


def test_a_stretch_with_no_partners_is_not_certain(project):
    """Both compute 6x², in steps that share no value, and one has a wrong constant among them."""
    graph = "g (float[4, 16] x) => (float[4, 16] y) {{ {0}0 = Tanh(x) {1} y = Neg({0}3) }}"
    steps = "a1 = Mul(a0, a0) a2 = Mul(a1, k) a3 = Mul(a2, m)", "b1 = Mul(b0, k) b2 = Mul(b1, m) b3 = Mul(b2, b0)"
    source = save_onnx(project / "source.onnx", graph.format("a", steps[0]), {"k": np.float32(-2), "m": np.float32(-3)})
    port = save_onnx(project / "port.onnx", graph.format("b", steps[1]), {"k": np.float32(-0.1), "m": np.float32(-61)})
    culprit = locate(project, model=port, reference={"model": source})["culprit"]
    assert (culprit["certain"], culprit["between"]) == (False, ["b0", "b3"])


@pytest.mark.parametrize("perm", ["0, 2, 3, 1", "0, 3, 2, 1"])
def test_channels_last_is_paired_with_channels_first(project, perm):
    ends = "g (float[2, 3, 4, 4] x) => (float[2, 4, 4, 3] y)"
    first = ends + "{ a = Tanh(x) b = Mul(a, k) c = Exp(b) y = Transpose<perm = [0, 2, 3, 1]>(c) }"
    last = ends + f"{{ t = Transpose<perm = [{perm}]>(x) u = Tanh(t) v = Mul(u, k) w = Exp(v) y = Identity(w) }}"
    is_turned_right = perm == "0, 2, 3, 1"
    source = save_onnx(project / "source.onnx", first, {"k": np.float32(2)})
    port = save_onnx(project / "port.onnx", last, {"k": np.float32(2.1 if is_turned_right else 2)})
    culprit = locate(project, model=port, reference={"model": source}, inputs={"x": {"random": "normal"}})["culprit"]
    assert (culprit["tensor"], culprit["certain"]) == (("v", True) if is_turned_right else ("y", False))


def test_a_missing_node_is_named_and_its_sound_neighbour_is_not_blamed(project):
    graph = "g (float[4, 16] x) => (float[4, 16] y) {{ {0}0 = MatMul(x, w) {1} {0}2 = MatMul({2}, w) y = Tanh({0}2) }}"
    source = save_onnx(project / "source.onnx", graph.format("a", "a1 = Add(a0, x)", "a1"), {"w": WEIGHTS[0]})
    port = save_onnx(project / "port.onnx", graph.format("b", "", "b0"), {"w": WEIGHTS[0]})
    culprit = locate(project, model=port, reference={"model": source})["culprit"]
    assert (culprit["tensor"], culprit["lacks"], culprit["weights"]) == ("b0", "/block/a1/Add (Add)", [])


def test_a_stray_transposition_is_not_blamed_on_the_next_product(project):
    graph = "g (float[16, 16] x) => (float[16, 16] y) {{ {0}0 = MatMul(x, w) {1} y = MatMul({0}2, w) }}"
    source = save_onnx(project / "source.onnx", graph.format("a", "a2 = Tanh(a0)"), {"w": WEIGHTS[0]})
    port = save_onnx(project / "port.onnx", graph.format("b", "b1 = Transpose(b0) b2 = Tanh(b1)"), {"w": WEIGHTS[0]})
    culprit = locate(project, model=port, reference={"model": source}, inputs={"x": {"random": "normal"}})["culprit"]
    assert (culprit["certain"], culprit["between"]) == (False, ["b0", "y"])
