"""The compiled path and the numpy path give the same verdict, figures and explanation."""

import tracemalloc

import numpy as np
import pytest

from orchestrator import compare, dtypes
from orchestrator.comparators.elementwise import kernel, scan

SHAPE = 37, 2311
CHECKS = [
    {"mode": "exact"},
    {"mode": "tolerance", "atol": 0.5, "rtol": 0.25, "nonfinite": "match_all"},
    {"mode": "tolerance", "atol": 1, "per": "row", "max_mismatch": 0.5, "nonfinite": "reject"},
    {"mode": "relative", "max_error": 0.1, "floor": 0},
    {"mode": "dual_threshold", "threshold": 0.05, "cap": 0.9},
]


def by_both_paths(monkeypatch, a, e, check):
    calls, real = [], kernel.summarise_blocks
    monkeypatch.setattr(kernel, "summarise_blocks", lambda *args: calls.append(1) or real(*args))
    compiled = compare(a, e, **check)
    assert calls
    with monkeypatch.context() as patch:
        patch.setattr(scan, "_kernel_applies", lambda *_: False)
        return compiled.model_dump_json(), compare(a, e, **check).model_dump_json()


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check["mode"])
@pytest.mark.parametrize("name", ["float32", "float64", "float16", "bfloat16", "float8_e5m2", "int8", "int4"])
def test_paths_agree(monkeypatch, name, check):
    random, dtype = np.random.default_rng(0), dtypes.parse(name)
    e = np.clip(random.normal(0, 3, SHAPE), -7, 6).astype(dtype)
    sparse, dense = e.copy(), (e.astype("f8") + random.uniform(0, 1.5, SHAPE)).astype(dtype)
    sparse[[0, 20, 36], [0, 77, -1]] = -8
    pairs = [(e.copy(), e), (sparse, e), (dense, e), (np.asfortranarray(dense), e), (dense[:, ::2], e[:, ::2])]
    if dtypes.kind_of(dtype) == "float":
        a, other = sparse.copy(), e.copy()
        a[5, :4], other[5, :4] = [np.nan, np.inf, np.inf, np.nan], [np.nan, np.inf, -np.inf, 1]
        pairs.append((a, other))
    for a, other in pairs:
        compiled, plain = by_both_paths(monkeypatch, a, other, check)
        assert compiled == plain


def test_a_difference_that_overflows_is_left_to_numpy(monkeypatch):
    e = np.full(SHAPE, 1e308)
    compiled, plain = by_both_paths(monkeypatch, -e, e, {"mode": "tolerance", "rtol": 1.9})
    assert compiled == plain
    assert '"passed":false' in compiled


def test_temporaries_stay_small_when_everything_mismatches():
    e = np.ones(12_000_000, "f4")
    a = e + 1
    compare(a[:100_000], e[:100_000])
    tracemalloc.start()
    check = compare(a, e)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert check.metrics["mismatches"] == e.size
    assert peak < a.nbytes / 4
