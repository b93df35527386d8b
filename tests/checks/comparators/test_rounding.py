"""Mode `rounding`, outside a sweep and on kernels in C."""

import pytest

import rounding_verdicts
from project import Project

CODE = """
    import numpy as np
    def total(x): return x.sum(-1)
    def in_order(x): return x.cumsum(-1, dtype=x.dtype)[..., -1]
    def in_half(x): return x.astype("f2").cumsum(-1)[..., -1].astype(x.dtype)
    def in_float64(x): return x.astype("f8").sum(-1)
    def tanh(x): return np.tanh(x)
    def nearly_tanh(x): return np.tanh(x) * np.float32(1.0002)
    def wrong_at_the_edge(x): return np.tanh(x) + (np.arange(x.shape[-1]) == 0).astype(x.dtype)
    def masked(x, factor=1): return x * factor - (np.arange(x.shape[-1]) % 2 * 1e9).astype(x.dtype)
    def masked_and_wrong(x): return masked(x, 1.01)
    def fenced(x, sign=1): return np.where(np.arange(x.shape[-1]) % 9, sign * x, np.finfo("f4").max).astype(x.dtype)
    def fenced_and_wrong(x): return fenced(x, -1)
    def quantise(x): return np.rint(x.astype("f4") / (abs(x).max(1, keepdims=True).astype("f4") / 127)).astype("i1")
    def quantise_by_product(x):
        return np.rint(x.astype("f4") * (127 / abs(x).max(1, keepdims=True).astype("f4"))).astype("i1")
    def first_best(x): return x.argmax(1)
    def last_best(x): return x.shape[1] - 1 - x[:, ::-1].argmax(1)
    def squares(x): return (x.astype("f4") ** 2).sum(-1)
    def squares_in_order(x): return in_order(x.astype("f4") ** 2)
    def steps(x): return np.floor(x / 0.001)
    def steps_by_product(x): return np.floor(x * 1000)
    def nearest_steps(x): return np.rint(x / 0.001)
    def codes(x): return steps(x).astype(np.int32)
    def codes_by_product(x): return steps_by_product(x).astype(np.int32)
    def nearest_codes(x): return nearest_steps(x).astype(np.int32)
    def pick(x, keep): return np.where(keep == 1, x, 0)
    def pick_wrongly(x, keep): return pick(x, keep) * np.float32(1.01)
    def parts(x): return [np.tanh(x), x[0] * 3]
    def wrong_part(x): return [np.tanh(x), x[0] * 3.001]
    def only_float32(x): return np.add(x, x, out=np.empty(x.shape, "f4"), casting="no")
    def naive(x):
        with np.errstate(all="ignore"): return np.exp(x * 40) / np.exp(x * 40).sum()
    def grows(x):
        with np.errstate(all="ignore"): return np.exp(x * 40)
"""


def case(model, reference, shape=(4, 1000), name=None, x=None, check=None, **keys):
    return {
        "name": name or model,
        "model": f"code.py:{model}",
        "reference": {"model": f"code.py:{reference}"},
        "inputs": {"x": {"shape": list(shape), "dtype": "float32", **(x or {"random": "normal"})}},
        "compare": {"mode": "rounding", **(check or {})},
        **keys,
    }


def with_mask(stated):
    keep = {"values": [0] + [1] * 999, "dtype": "float32"}
    return stated | {"inputs": stated["inputs"] | {"keep": keep}}


BATCHES = {"format": "arrays", "batch": 3, "inputs": {"x": {"random": "normal", "shape": [8, 500], "dtype": "float32"}}}
HALVES, BYTES = {"random": "normal", "dtype": "float16"}, {"random": "uniform", "low": 0, "high": 256, "dtype": "uint8"}
EXPECTED = [
    (case("in_order", "total"), "passed"),
    (case("in_order", "total", (1, 10**6), "long"), "passed"),
    (case("in_order", "total", (1, 10**5), "one-sign", {"fill": 0.1}), "passed"),
    (case("in_order", "total", name="strict", check={"factor": 0.5}), "failed"),
    (case("in_order", "total", name="batches", inputs=None, dataset=BATCHES), "passed"),
    (case("in_half", "total", name="wrong-batches", inputs=None, dataset=BATCHES), "failed"),
    (case("in_half", "total"), "failed"),
    (case("in_float64", "total"), "failed"),
    (case("total", "in_float64", name="any-dtype", check={"check_dtype": False}), "passed"),
    (case("nearly_tanh", "tanh", (10**5,)), "failed"),  # A long input is no long sum.
    (case("wrong_at_the_edge", "tanh"), "failed"),
    (case("wrong_at_the_edge", "tanh", name="region", check={"region": ":, 1:"}), "passed"),
    (case("masked", "masked"), "passed"),
    (case("masked_and_wrong", "masked"), "failed"),
    (case("fenced_and_wrong", "fenced"), "failed"),
    (case("quantise_by_product", "quantise", (2000, 64), x=HALVES), "passed"),
    (case("last_best", "first_best", (2000, 64), x=HALVES), "failed"),  # A tie is no matter of rounding.
    (case("squares_in_order", "squares", (4, 10**5), x=BYTES), "passed"),
    (case("steps_by_product", "steps", (10**5,)), "passed"),
    (case("nearest_steps", "steps", (10**5,)), "failed"),  # One step that tips over excuses no other.
    (case("codes_by_product", "codes", (10**5,)), "passed"),
    (case("nearest_codes", "codes", (10**5,)), "failed"),
    (with_mask(case("pick_wrongly", "pick")), "failed"),
    (case("parts", "parts"), "passed"),
    (case("wrong_part", "parts"), "failed"),
    (case("grows", "grows"), "passed"),
    (case("tanh", "naive", name="overflowing-reference"), "data"),
    (case("only_float32", "only_float32"), "run"),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("rounding"))
    project.write("code.py", CODE)
    return project.run([stated for stated, _ in EXPECTED])


@pytest.mark.parametrize(("stated", "end"), EXPECTED, ids=[stated["name"] for stated, _ in EXPECTED])
def test_how_it_ends(run, stated, end):
    result = run[stated["name"]]
    assert run.ends[stated["name"]] == end and "[zeros-pass]" not in result["message"], result["message"]


def test_messages_say_what_to_do(run):
    assert "allowing 128 × (the reference's own error of" in run["in_half"]["message"]
    assert "have both answer in one dtype" in run["in_float64"]["message"]
    assert "NaN or infinity in float32 and not in float64" in run["overflowing-reference"]["message"]
    assert "runs it in float64 too" in run["only_float32"]["message"]


@pytest.mark.grid
@pytest.mark.parametrize(
    ("dtype", "seeds"), [("float16", 1), *((dtype, 4) for dtype in rounding_verdicts.DTYPES)], ids=str
)
def test_kernels_in_c_pass_in_any_order_of_summing_and_wrong_ones_fail(project, dtype, seeds):
    rounding_verdicts.write_kernels(project.root)
    ways = [
        (x, order, seed)
        for x in rounding_verdicts.KERNELS
        for order in rounding_verdicts.ORDERS
        for seed in range(seeds)
    ]
    right = [rounding_verdicts.build_case(kernel, dtype, order, seed=seed) for kernel, order, seed in ways]
    bugs = [bug for bug in rounding_verdicts.BUGS if dtype == "float32" or bug != "ten_bit_products"]
    run = project.run([*right, *(rounding_verdicts.build_case(bug, dtype) for bug in bugs)])
    assert list(run.ends.values()) == ["passed"] * len(right) + ["failed"] * len(bugs), run.stderr
