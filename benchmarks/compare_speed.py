"""`orchestrator.compare` beside numpy and torch, and beside merely reading both arrays.

python benchmarks/compare_speed.py [elements] [rows]
"""

import contextlib
import sys
import tracemalloc

import numpy as np
import torch
from torch.nn import functional

import orchestrator
from orchestrator.common import dtypes

from timing import alternately, print_table

SIZE = 50_000_000
LOGITS = 2, 512, 49_152
ELEMENTWISE = [
    ("float32", {"atol": 1e-5, "rtol": 1e-5}),
    ("float16", {"atol": 1e-2, "rtol": 1e-3}),
    ("bfloat16", {"atol": 1e-1, "rtol": 1e-2}),
    ("int8", {"atol": 1}),
    ("int8", {"atol": 1, "rtol": 0.01}),
    ("int64", {"atol": 1}),
    ("float32", {"mode": "ulp", "max_ulp": 4}),
]


def extra_memory(function, array):
    function()  # Loads the kernel.
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / array.nbytes:.1%}"


def outcomes(name):
    """Every other value of the passing output is one step off."""
    values = np.random.default_rng(0).standard_normal(SIZE, np.float32)
    expected = (values * 20 if "int" in name else values).clip(-100, 100).astype(dtypes.parse(name))
    close = expected.copy()
    close.view(f"u{close.itemsize}")[::2] += 1
    yield "passing", close, expected
    close[:: SIZE // 100] += np.array(9, close.dtype)
    yield "100 wrong", close, expected
    yield "all wrong", expected + np.array(5, close.dtype), expected


def read_both(*arrays):
    return [array.view(np.uint64).max() for array in arrays]


def as_torch(array):
    is_bfloat16 = array.dtype.name == "bfloat16"
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if is_bfloat16 else torch.from_numpy(array)


def measure_elements(name, check, outcome, a, e):
    bounds = {"atol": check.get("atol", 0), "rtol": check.get("rtol", 0)}

    def ours():
        assert orchestrator.compare(a, e, **check).passed == (outcome == "passing")

    def by_torch():
        with contextlib.suppress(AssertionError):
            torch.testing.assert_close(as_torch(a), as_torch(e), **bounds)

    extra = extra_memory(ours, a)
    seconds = alternately({"ours": ours, "read": lambda: read_both(a, e)}, 15)
    seconds |= alternately({"numpy": lambda: np.allclose(a, e, **bounds)}, 3) | alternately({"torch": by_torch}, 1)
    own = seconds["ours"]
    title = f"{name}, " + " and ".join(f"`{key}`" for key in check if key != "mode")
    peers = (f"{seconds[peer] / own:.1f}×" for peer in ("numpy", "torch"))
    return title, outcome, f"{1000 * own:.0f}", *peers, f"{own / seconds['read']:.2f}×", extra


def elements():
    header = "values and limits", "outcome", "ms", "`np.allclose`", "`torch.testing`", "time / read", "extra memory"
    rows = (measure_elements(name, check, *pair) for name, check in ELEMENTWISE for pair in outcomes(name))
    print_table(header, rows)


def row_jobs(a, e):
    """Each job's title, our check, and what people write with torch."""
    own, theirs = torch.from_numpy(a), torch.from_numpy(e)
    labels = theirs.argmax(-1)
    with_labels = {"expected": None, "labels": labels.numpy()}

    def kl():
        return functional.kl_div(own.log_softmax(-1), theirs.log_softmax(-1), log_target=True, reduction="none").sum(-1)

    return [
        ("`kl`", {"mode": "kl", "max": 1e-9}, "`log_softmax`, `kl_div`", kl),
        (
            "`cosine` per row",
            {"mode": "cosine", "min": 0.999, "per": "row"},
            "`cosine_similarity`",
            lambda: functional.cosine_similarity(own, theirs, -1).min(),
        ),
        (
            "`snr`",
            {"mode": "snr", "min_db": 60},
            "two sums of squares",
            lambda: 10 * torch.log10(theirs.square().sum() / (own - theirs).square().sum()),
        ),
        ("`top_k`", {"mode": "top_k"}, "`argmax` of both", lambda: own.argmax(-1) == theirs.argmax(-1)),
        ("`top_k` on labels", {"mode": "top_k", **with_labels}, "`argmax`", lambda: own.argmax(-1) == labels),
        (
            "`ranking`, `k: 5`",
            {"mode": "ranking", "k": 5},
            "`topk` of both",
            lambda: own.topk(5).indices == theirs.topk(5).indices,
        ),
        ("`accuracy`", {"mode": "accuracy", "min": 0.9, **with_labels}, "`argmax`", lambda: own.argmax(-1) == labels),
        (
            "`perplexity`",
            {"mode": "perplexity", "max": 100, **with_labels},
            "`cross_entropy`",
            lambda: functional.cross_entropy(own.flatten(0, 1), labels.flatten()),
        ),
    ]


def measure_rows(a, e, title, check, peer_name, peer):
    def ours():
        assert orchestrator.compare(**{"actual": a, "expected": e, **check}).passed

    extra = extra_memory(ours, a)
    own, theirs = alternately({"ours": ours, "torch": peer}, 9).values()
    return title, f"{1000 * own:.0f}", peer_name, f"{theirs / own:.1f}×", extra


def rows():
    random = np.random.default_rng(0)
    e = 3 * random.standard_normal(LOGITS, np.float32)
    a = e + 1e-5 * random.standard_normal(LOGITS, np.float32)
    header = "check", "ms", "in torch", "torch's time / ours", "extra memory"
    print_table(header, (measure_rows(a, e, *job) for job in row_jobs(a, e)))


if __name__ == "__main__":
    for table in sys.argv[1:] or ("elements", "rows"):
        {"elements": elements, "rows": rows}[table]()
