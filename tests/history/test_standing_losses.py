import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from orchestrator.history.changes.series import Series
from orchestrator.history.store.tables import FigureKind

from made_up_runs import add_run, case, commit, latencies

NOISY = list(np.random.default_rng(0).binomial(1000, 0.9, 30))


def add_accuracies(kept, values):
    for number, accuracy in enumerate(values):
        add_run(kept, number, [case("a", accuracy=float(accuracy))])


@pytest.mark.grid
@pytest.mark.parametrize(
    ("right", "then"),
    [
        ([18, 16, 16, 18, 18, 16, 16, 18, 18], [4]),
        ([18, 16, 16, 18] * 8, [17]),
        ([18, 12, 14, 18, 11, 13, 18, 18], [17]),
        ([18, 16, 16, 19, 19, 17, 17, 20, 20, 18, 18, 21, 21], [20]),
        ([18, 16, 17, 19, 17, 18, 16, 19, 17, 18], [4]),
        (NOISY, [870, 865, 860, 850]),
        (NOISY + [905] * 10, [904]),
        ([10, 10, 18], [10]),
        ([18, 18], [np.nan]),
    ],
    ids=["mended", "often", "in steps", "beyond", "noisy", "sliding", "at rest", "a lost gain", "NaN"],
)
def test_a_loss_stands_whatever_came_before(kept, review, right, then):
    add_accuracies(kept, right)
    assert not review().standing
    add_accuracies(kept, right + then)
    assert review().standing
    review(accept=["all"])
    assert not review().standing


@hypothesis.given(st.lists(st.tuples(st.integers(1, 17), st.integers(2, 5), st.integers(2, 5)), max_size=12))
def test_no_number_of_mended_regressions_hides_the_next(dips):
    values = [18, *(x for depth, bad, good in dips for x in [depth] * bad + [18] * good), 17.9]
    series = Series("", "", "", FigureKind(True), None, np.arange(len(values)), np.array(values, float))
    assert series.find_shifts()[-1][:4] == (len(values) - 1, len(values) - 1, 18, 17.9)


def test_a_lucky_rerun_sets_no_level(kept, review):
    for number, accuracy in enumerate([0.9, 0.91, 0.9]):
        add_run(kept, number, [case("a", accuracy=accuracy)], commit=commit(number // 2))
    assert not review().changes


def test_an_edit_between_two_runs_of_a_commit_does_not_hide_the_second(kept, review):
    for number, (name, accuracy) in enumerate([("c", 0.9), ("c-dirty", 0.9), ("c", 0.5)]):
        add_run(kept, number, [case("a", accuracy=accuracy)], commit=name)
    assert review().standing


@pytest.mark.grid("median_ms-levels2-starts2", "median_ms-levels11-starts11")
@pytest.mark.parametrize(
    ("figure", "levels", "starts"),
    [
        ("median_ms", [1, 100], [1]),
        ("median_ms", [1] * 3 + [100], [3]),
        ("median_ms", [1] * 3 + [100] * 7, [3]),
        ("median_ms", [1] * 2 + [1.5] * 20, [2]),
        ("median_ms", [1] + [100] * 3 + [50] * 10, [1]),
        ("median_ms", [1] * 20 + [10], [20]),
        ("median_ms", [1] * 20 + [3] * 3, [20]),
        ("median_ms", [1, 1, 10, 10, 100, 100], [2, 4]),
        ("median_ms", [1, 1, 1, 2] * 2 + [1] * 4 + [2] * 5, [12]),
        ("median_ms", [1] * 20 + [3], []),
        ("median_ms", [1] * 3 + [100, 1], []),
        ("median_ms", [1] * 3 + [100] * 5 + [1] * 5, []),
        ("median_ms", [100] + [1] * 9, []),
        ("median_ms", [1] * 5 + [0.01] + [1] * 5, []),
        ("median_ms", [0.001, 0.01], []),
        ("load_ms", [1] * 5 + [100], []),
        ("load_ms", [100] * 5 + [10_000], [5]),
        ("tokens_per_second", [100, 100, 1], [2]),
        ("peak_rss_mb", [100, 1000], [1]),
        ("growth_mb", [0, 0, 500], [2]),
    ],
)
def test_large_steps_in_timings(kept, review, figure, levels, starts):
    for number, value in enumerate(latencies(np.random.default_rng(3), np.array(levels))):
        add_run(kept, number, [case("a", timings={figure: value})])
    assert [change.run for change in review().standing] == starts


def test_slowdowns_that_are_each_too_small_add_up(kept, review):
    for number in range(50):
        add_run(kept, number, [case("a", 10 * 1.02 ** (number // 10))])
    found = review().standing
    assert (found[0].before, found[-1].after) == pytest.approx((10, 10 * 1.02**4))


def test_an_accepted_leap_stays_accepted_until_it_grows(kept, review):
    for number, ms in enumerate(latencies(np.random.default_rng(3), np.repeat([1, 100, 150], [6, 14, 6]))):
        add_run(kept, number, [case("a", ms)])
        if number == 6:
            review(accept=["all"])
        if number in (7, 9, 19):
            assert not review().standing
    assert [change.run for change in review().standing] == [20]


@pytest.mark.parametrize("count", [2, 3, 6])
def test_no_number_of_lost_gains_clears_the_gate(kept, review, count):
    add_accuracies(kept, [16] * 20 + ([18] + [16] * 20) * count)
    assert review().standing
