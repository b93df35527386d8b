"""Which trials a sweep draws, and how it shrinks one."""

import hashlib

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.common.layouts import LAYOUTS
from orchestrator.execution.sweeps.schedule import Schedule, Space
from orchestrator.execution.sweeps.shrinking import Shrinker
from orchestrator.records.sweeps import VALUE_FAMILIES, Trial

from sweeping import PRODUCT, run_kernels, sweep

SPY = """
    import pathlib, zlib
    def spy(a, b):
        with pathlib.Path(__file__).with_name("seen.txt").open("a") as seen:
            print(*((x.shape, x.strides, zlib.crc32(x.tobytes())) for x in (a, b)), file=seen)
        return a @ b
"""


def test_a_seeds_trials_never_change(project):
    """Reproducers that users have stored count on these. Never update the digest."""
    run = run_kernels(project, SPY, [sweep("spy", "matmul", PRODUCT, seed=5, trials=300)])
    seen = (project / "seen.txt").read_bytes()
    assert run.code == 0 and len(set(seen.splitlines())) == 300
    assert hashlib.sha256(seen).hexdigest()[:16] == "ea4dd6945f6f4584"


def space_of(**sizes):
    return Space(sizes, dict.fromkeys("ab", LAYOUTS), dict.fromkeys("ab", VALUE_FAMILIES))


@given(st.integers(0, 40), st.integers(0, 5000), st.integers(0, 2**32))
def test_awkward_sizes_come_first_and_each_input_meets_each_layout_and_family(lowest, more, seed):
    sizes = range(lowest, lowest + more + 1)
    trials = list(Schedule(space_of(n=sizes, m=[2, 7]), seed).draw_trials(200))
    awkward = {sizes[0], sizes[-1], *(2**power + step for power in range(13) for step in (-1, 0, 1))}
    assert {x.sizes["n"] for x in trials[:46] if not x.is_varied and set(x.layouts.values()) == {"c"}} >= (
        awkward.intersection(sizes)
    )
    assert all(x.sizes["n"] in sizes and x.sizes["m"] in (2, 7) for x in trials)
    assert {(x.layouts["a"], x.layouts["b"]) for x in trials} >= {
        pair for each in LAYOUTS for pair in ((each, each), (each, "c"), ("c", each))
    }
    assert {x.values["b"] for x in trials} == set(VALUE_FAMILIES)


@given(st.sets(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=1))
def test_no_one_size_of_a_shrunk_trial_can_be_lowered(failing):
    def fails(trial):
        return (trial.sizes["m"], trial.sizes["n"]) in failing and trial.layouts["b"] == "offset"

    sizes = dict(zip("mn", max(failing), strict=True))
    start = Trial(sizes, {"a": "fortran", "b": "offset"}, {"a": "tiny", "b": "large"})
    shrinker = Shrinker(start, space_of(m=range(1, 13), n=range(1, 13)), fails)
    shrinker.shrink()
    least = shrinker.smallest
    m, n = least.sizes.values()
    assert fails(least) and least.layouts["a"] == "c" and not least.is_varied
    assert not [pair for pair in failing if pair != (m, n) and pair in ((min(pair[0], m), n), (m, min(pair[1], n)))]


def test_a_wide_range_is_searched_by_halves_and_says_so():
    tried = []
    shrinker = Shrinker(
        Trial({"n": 10**9}),
        Space({"n": range(1, 10**9 + 1)}, {}, {}),
        lambda trial: tried.append(trial) or trial.sizes["n"] > 123_456,
    )
    shrinker.shrink()
    assert (shrinker.smallest.sizes, shrinker.list_unscanned()) == ({"n": 123_457}, ["n"]) and len(tried) < 9000
