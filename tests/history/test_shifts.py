import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from orchestrator.history.changes.series import Series
from orchestrator.history.shifts.noisy_shifts import _fit_ramp
from orchestrator.history.store.tables import FigureKind, classify_timing

from made_up_runs import latencies, step

RUNS = np.arange(100)


def shifts(values, kind=None):
    values = np.array(values, float)
    return Series("", "", "", kind or classify_timing("median_ms"), None, np.arange(len(values)), values).find_shifts()


def places(values, kind=None):
    return [(shift.start, shift.end) for shift in shifts(values, kind)]


def test_steady_timings_are_left_alone_and_steps_are_placed():
    random = np.random.default_rng(0)
    assert sum(bool(shifts(latencies(random, np.ones(100)))) for _ in range(500)) <= 2
    found = 0
    for at in random.integers(10, 90, 200):
        starts = [shift.start for shift in shifts(latencies(random, step(100, at, 10, 11)))]
        found += len(starts) == 1 and abs(starts[0] - at) <= 2
    assert found >= 190


@pytest.mark.parametrize(
    ("levels", "expected", "slack"),
    [
        (1.2 ** (RUNS >= 30) * 1.2 ** (RUNS >= 60), [(30, 30), (60, 60)], 2),
        (1.3 ** ((RUNS >= 40) & (RUNS < 48)), [(40, 40), (48, 48)], 1),
        (1.5 ** (RUNS >= 96), [(96, 96)], 0),
        (2.0 ** (RUNS >= 97), [], 0),
        (1.01 ** np.clip(RUNS - 30, 0, 30), [(31, 60)], 5),
        (1.005 ** (RUNS * (RUNS < 70)), [(1, 69), (70, 70)], 10),
    ],
    ids=["two steps", "a bump", "four runs", "only three", "creep", "creep that is undone"],
)
def test_shapes(levels, expected, slack):
    found = places(latencies(np.random.default_rng(3), levels))
    assert len(found) == len(expected)
    np.testing.assert_allclose(found, expected, atol=slack)


def test_timings_without_noise():
    assert shifts(step(20, 12, 10, 13))[0][:4] == (12, 12, 10, 13)
    assert not shifts(step(20, 12, 10, 10.2))
    assert not shifts(step(40, 20, 0.0, 0.5), classify_timing("growth_mb"))
    assert places(step(40, 20, -0.1, 30), classify_timing("growth_mb")) == [(20, 20)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.9, 0.9, 0.899999], [(2, 2)]),
        ([0.9, 0.8, 0.9, 0.9], []),
        ([0.9, 0.8, 0.8, 0.9], [(1, 1), (3, 3)]),
        ([0.9, 0.8, 0.7, 0.7], [(1, 1), (2, 2)]),
        ([0.9, 0.9, 0.89, 0.88, 0.87, 0.87], [(2, 4)]),
        ([np.inf, np.inf, 40, 40], [(2, 2)]),
        ([0.1 + 0.2, 0.3, 0.3], []),
        ([0.9, 0.9, 0.5, 0.9, 0.5, 0.9, 0.5, 0.5], [(6, 6)]),
        ([1, 2, 3] * 20, []),
        ([1, 2, 3] * 10 + [4, 5, 6] * 10, [(30, 30)]),
        ([1, 2, 3] * 10 + [50], [(30, 30)]),
        ([1, 2, 3] * 5 + [50] + [1, 2, 3] * 5, []),
        ([1, 2, 3] * 5 + [np.inf] * 9 + [1, 2, 3] * 5, [(15, 15), (24, 24)]),
        ([0.9, 0.91, 0.901, 0.912, 0.902, 0.911, 0.5, 0.51], [(6, 6)]),
    ],
)
def test_metrics(values, expected):
    assert places(values, FigureKind(True)) == expected


@hypothesis.given(st.integers(1, 150), st.integers(0, 150), st.integers(1, 150))
@hypothesis.example(16, 0, 141)
@hypothesis.settings(max_examples=30)
def test_a_ramp_is_found_again(flat, length, rest):
    values = np.interp(np.arange(flat + length + rest), [flat - 1, flat + length], [2, 5])
    start, end, before, after, *_ = _fit_ramp(values, 0, len(values))
    fitted = np.interp(np.arange(len(values)), [start - 1, end], [before, after])
    np.testing.assert_allclose(fitted, values, atol=0.1)


@hypothesis.given(st.lists(st.sampled_from([1e-9, 1.0, 1.0, 2.0, 1e9]) | st.floats(0.5, 2), min_size=1, max_size=60))
def test_any_series_gives_shifts_in_order(values):
    for kind in (None, FigureKind(True)):
        ends = [0, *(place for pair in places(values, kind) for place in pair), len(values) - 1]
        assert ends == sorted(ends) and 0 not in ends[1:-1]
