"""The compiled path and the numpy path give the same verdict, figures and explanation."""

import subprocess
import tracemalloc

import numpy as np
import pytest

from orchestrator import compare
from orchestrator.checks.comparators.elementwise import kernel, scan
from orchestrator.common import dtypes

from needs import require_mounts
from project import COMMAND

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
    by_kernel = compare(a, e, **check)
    assert calls
    with monkeypatch.context() as patch:
        patch.setattr(scan, "_should_use_kernel", lambda *_: False)
        return by_kernel.model_dump_json(), compare(a, e, **check).model_dump_json()


@pytest.mark.grid("float32-tolerance0", "bfloat16-relative", "int4-exact")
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
        by_kernel, plain = by_both_paths(monkeypatch, a, other, check)
        assert by_kernel == plain


@pytest.mark.grid
@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "int8", "uint64"])
@pytest.mark.parametrize("rtol", [0, 0.125])
@pytest.mark.parametrize(("expected", "actual"), [(8, 10), (8, 11), (8, 12), (2, 4), (64, 73), (64, 75)], ids=str)
def test_one_late_value_among_blocks_that_are_all_alike(monkeypatch, name, rtol, expected, actual):
    e = np.full(SHAPE, 8, dtypes.parse(name))
    a = np.full_like(e, 9)
    e[30, 5], a[30, 5] = expected, actual
    by_kernel, plain = by_both_paths(monkeypatch, a, e, {"atol": 2, "rtol": rtol})
    assert by_kernel == plain
    assert compare(a, e, atol=2, rtol=rtol).passed == (actual - expected <= 2 + rtol * expected)


def any_bits(name, seed):
    dtype = dtypes.parse(name)
    return np.random.default_rng(seed).integers(0, 256, 70_000 * dtype.itemsize, np.uint8).view(dtype)


def few_steps_from(values):
    codes = values.view(f"u{values.itemsize}")
    return (codes + np.random.default_rng(0).integers(0, 4, len(codes)).astype(codes.dtype)).view(values.dtype)


@pytest.mark.grid
@pytest.mark.parametrize(
    ("name", "check"),
    [
        *((name, {"mode": "ulp", "max_ulp": 2}) for name in ("float16", "bfloat16", "float32", "int64", "uint8")),
        ("float64", {"mode": "ulp", "max_ulp": 2**63 + 2**11, "nonfinite": "match_all"}),
        ("uint64", {"mode": "tolerance", "atol": 2.5}),
        ("int64", {"mode": "tolerance", "atol": 2.0**64}),
        ("int64", {"mode": "tolerance", "atol": 2.0**62, "rtol": 0.5}),
        ("float16", {"mode": "tolerance", "rtol": 1e-3}),
    ],
    ids=str,
)
def test_paths_agree_on_any_bits(monkeypatch, name, check):
    e = any_bits(name, 0)
    far = any_bits(name, 1)
    if name == "float64":  # Or their difference overflows, which is left to numpy.
        e, far = (np.clip(each, -1e300, 1e300) for each in (e, far))
    for a in (e.copy(), few_steps_from(e), far):
        by_kernel, plain = by_both_paths(monkeypatch, a, e, check)
        assert by_kernel == plain


@pytest.mark.heavy
def test_paths_agree_on_steps_from_a_wider_reference(monkeypatch):
    e = np.random.default_rng(0).normal(0, 3, SHAPE)
    e[3, 4] = 1e300
    check = {"mode": "ulp", "max_ulp": 2, "check_dtype": False}
    by_kernel, plain = by_both_paths(monkeypatch, few_steps_from(e.ravel().clip(max=9).astype("f4")), e.ravel(), check)
    assert by_kernel == plain


@pytest.mark.heavy
def test_one_step_among_large_integers_is_seen(monkeypatch):
    e = np.full(SHAPE, 2**62 + 1)
    a = e.copy()
    a[-1, -1] += 1
    by_kernel, plain = by_both_paths(monkeypatch, a, e, {"mode": "exact"})
    assert by_kernel == plain
    assert '"mismatches":1,"max_abs_error":1' in by_kernel


@pytest.mark.heavy
def test_float16_on_a_processor_with_no_instruction_for_it(monkeypatch):
    monkeypatch.delitem(kernel._READERS, "float16", raising=False)
    e = any_bits("float16", 0)
    by_kernel, plain = by_both_paths(monkeypatch, few_steps_from(e), e, {"mode": "tolerance", "rtol": 1e-3})
    assert by_kernel == plain


@pytest.mark.heavy
def test_a_difference_that_overflows_is_left_to_numpy(monkeypatch):
    e = np.full(SHAPE, 1e308)
    by_kernel, plain = by_both_paths(monkeypatch, -e, e, {"mode": "tolerance", "rtol": 1.9})
    assert by_kernel == plain
    assert '"passed":false' in by_kernel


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


@pytest.mark.heavy
def test_with_numba_switched_off_numpy_compares(project):
    large = {"fill": 1, "shape": [scan.KERNEL_PAYS_AFTER], "dtype": "float32"}
    cases = [{"name": "a", "actual": {"y": large}, "expected": {"y": large | {"fill": 2}}, "compare": "exact"}]
    assert project.cold().run(cases, env={"NUMBA_DISABLE_JIT": "1"}).ends == {"a": "failed"}


@pytest.mark.heavy
def test_a_cache_that_is_damaged_or_full_stops_no_comparison(project):
    large = {"y": {"fill": 1, "dtype": "int8", "shape": [scan.KERNEL_PAYS_AFTER]}}
    cases, env = [{"name": "a", "actual": large, "expected": large}], {"NUMBA_CACHE_DIR": str(project / "kernels")}
    assert project.cold().run(cases, env=env).code == 0
    files = list((project / "kernels").rglob("*.nb?"))
    for file in files:
        file.write_bytes(b"")
    assert project.cold().run(cases, env=env).code == 0
    assert files and all(file.stat().st_size for file in files)

    require_mounts()
    script = 'mount -t tmpfs -o size=4k none kernels && NUMBA_CACHE_DIR=kernels exec "$@"'
    argv = ["unshare", "-rm", "sh", "-c", script, "-", *COMMAND, "run", "suite.yaml"]
    assert subprocess.run(argv, cwd=project.root, capture_output=True).returncode == 0
