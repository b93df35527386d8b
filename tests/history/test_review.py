"""Which changes stand, in made-up histories."""

import numpy as np
import pytest

from orchestrator import UsageError
from orchestrator.checks.base import COMPARATORS
from orchestrator.checks.metrics.base import TaskMetric
from orchestrator.common.errors import NothingSelectedError
from orchestrator.history.store.tables import classify_metric

from made_up_runs import add_run, case, commit, latencies


def add_accuracies(kept, values, first=0):
    for number, accuracy in enumerate(values, first):
        add_run(kept, number, [case("a", accuracy=accuracy)])


def add_timings(kept, levels, first=0):
    for number, ms in enumerate(latencies(np.random.default_rng(first), np.array(levels)), first):
        add_run(kept, number, [case("a", ms)])


def states(review):
    return [change.state for change in review.changes]


@pytest.mark.grid("True-levels2-expected2", "False-levels2-expected2")
@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([10, 13], ["stands"]),
        ([13, 10], [None]),
        ([10, 13, 10], ["undone", None]),
        ([10, 16, 12], ["stands", None]),
        ([16, 10, 13], [None, "stands"]),
        ([10, 13, 10, 13], ["undone", None, "stands"]),
        ([10, 13, 20, 13], ["stands", "undone", None]),
        ([10, 20, 14, 10], ["undone", None, None]),
    ],
)
@pytest.mark.parametrize("is_timed", [True, False])
def test_a_change_stands_until_its_level_is_back(kept, review, levels, expected, is_timed):
    if is_timed:
        add_timings(kept, np.repeat(levels, 15))
    else:
        add_accuracies(kept, 1 / np.repeat(levels, 2))
    assert states(review()) == expected


def test_a_change_stands_when_its_figure_vanishes(kept, review):
    names = "removed", "skipped", "erring", "unchecked", "stays"
    for number, accuracy in enumerate([0.9, 0.8]):
        add_run(kept, number, [case(name, accuracy=accuracy) for name in names])
    add_run(kept, 2, [case("stays", accuracy=0.8)], scope="partial")
    add_run(kept, 3, [case("removed", accuracy=0.9)], suite="another")
    assert states(review()) == ["stands"] * 5
    left = [case("skipped", status="skipped"), case("erring", status="error"), case("unchecked", 1)]
    add_run(kept, 4, [*left, case("stays", accuracy=0.8)])
    found = review()
    assert {change.id: change.vanished for change in found.standing} == {
        name: name in ("removed", "unchecked") for name in names
    }
    named = [note.rpartition(": ")[2] for note in found.notes[:3]]
    assert named == ["erring.", "skipped.", "unchecked."]
    assert not review(accept=["all"]).standing


def test_neither_nan_nor_a_rerun_of_an_old_commit_clears_a_change(kept, review):
    add_accuracies(kept, [0.9, 0.5, float("nan")])
    add_run(kept, 3, [case("a", accuracy=0.9)], commit=commit(0))
    add_run(kept, 4, [case("a", 1)], commit=commit(0))
    assert [(change.run, change.state) for change in review().changes] == [(1, "stands"), (2, "stands")]


def test_machines(kept, review):
    random = np.random.default_rng(0)
    for number in range(40):
        cpu, noise = number // 2 % 2, latencies(random, np.ones(3))
        cases = [
            case("steady", (10, 20)[cpu] * noise[0]),
            case("slower-on-one", (20 if cpu and number >= 20 else 10) * noise[1]),
            case("moved-to-a-gpu", (1, 50)[number < 20] * noise[2], device="cuda" if number < 20 else "cpu"),
            case("rounds-by-cpu", accuracy=(0.9, 0.8999)[cpu]),
            case("wronger", accuracy=0.9 if number < 22 else 0.8),
        ]
        add_run(kept, number, cases, f"cpu {cpu}")
    found = {(change.id, change.machine, change.commit) for change in review().changes}
    assert found == {
        ("slower-on-one", "cpu 1", commit(22)),
        ("wronger", None, commit(22)),
        ("rounds-by-cpu", "cpu 1", commit(2)),
    }
    add_run(kept, 40, [case("rounds-by-cpu", accuracy=0.3)], "cpu 2", scope="partial")
    assert (review().standing[-1].machine, review().standing[-1].after) == ("cpu 2", 0.3)


def test_a_revert_is_not_taken_for_the_cpus_doing(kept, review):
    for number, cpu in enumerate("AABAABB"):
        add_run(kept, number, [case("a", accuracy=0.9 if cpu == "A" else 0.8)], cpu)
    assert [(change.run, change.machine) for change in review().standing] == [(5, None)]


def test_an_acceptance_leaves_a_slowdown_that_had_not_shown_yet(kept, review):
    for number in range(30):
        add_run(kept, number, [case("a", *((10, 0.9) if number < 20 else (30, 0.89)))])
        if number == 20:
            review(accept=[commit(20)])
    assert [change.figure for change in review().standing] == ["median_ms"]


def test_an_acceptance_covers_what_was_seen_and_no_more(kept, review):
    for number, accuracy in enumerate([0.9, 0.8, 0.8, 0.7]):
        add_run(kept, number, [case(name, accuracy=accuracy) for name in ("a", "b*", "b2")])
    files = {path: path.read_bytes() for path in kept.iterdir()}
    review(accept=[commit(1)[:7]], globs=["b*"], reason="meant")
    assert [(x.id, x.run, x.reason) for x in review().changes if x.state == "accepted"] == [("b*", 1, "meant")]
    assert not review(accept=["all"]).standing
    add_accuracies(kept, [0.9, 0.9, 0.8], 4)
    assert [change.run for change in review().standing] == [6]
    assert files.items() < {path: path.read_bytes() for path in kept.iterdir()}.items()


def test_accepted_creep_stands_again_if_it_goes_on(kept, review):
    add_timings(kept, 10 * 1.005 ** np.arange(60))
    assert states(review(accept=["all"])) == ["accepted"]
    add_timings(kept, 10 * 1.005 ** np.arange(60, 100), 60)
    assert review().standing


def test_an_accepted_step_stays_accepted_as_runs_come(kept, review):
    add_timings(kept, [10] * 30 + [11.5] * 5)
    review(accept=["all"])
    add_timings(kept, [11.5] * 40, 35)
    assert states(review()) == ["accepted"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"accept": [commit(0)]}, "no standing change began"),
        ({"accept": [""]}, "no standing change began"),
        ({"accept": ["all"], "globs": ["a", "z*"]}, r"-k z\* matches no case"),
        ({"reason": "why"}, "go with --accept"),
    ],
)
def test_an_acceptance_without_effect_is_refused(kept, review, flags, words):
    add_accuracies(kept, [0.9, 0.8])
    with pytest.raises(UsageError, match=words):
        review(**flags)
    assert len(list(kept.iterdir())) == 2


def test_a_gate_needs_something_to_judge(kept, review):
    kept.mkdir()
    with pytest.raises(NothingSelectedError, match="holds no run"):
        review(gate=True)
    add_run(kept, 0, [case("a", status="error")])
    with pytest.raises(NothingSelectedError, match="nothing to judge"):
        review(gate=True)
    add_run(kept, 1, [case("a", 10)])
    assert "would show: a." in review(gate=True).notes[0]


def test_on_a_noisy_machine_only_a_ratio_counts_as_speed(kept, review):
    add_timings(kept, [10] * 10 + [20] * 10)
    with pytest.raises(NothingSelectedError):
        review(gate=True, noisy_machine=True)
    for number in range(20, 40):
        add_run(kept, number, [case("a", timings={"median_ms": 20, "x[1, 8]: ratio": 1 if number < 30 else 1.2})])
    found = review(gate=True, noisy_machine=True)
    assert states(found) == ["ignored", "stands"] and found.notes[0].startswith("Slower")


def test_directions(kept, review):
    for number, x in enumerate([0.1, 0.2]):
        checks = {
            "wer on text": {"value": x, "drop": x, "samples": x},
            "f1 on y": {"value": x},
            "m.py:Cost on y": {"value": x},
            "m.py:Mode on y": {"mean_error": x, "fit_score": x, "value": x},
        }
        namesake = case("b", checks={"m.py:Cost on y": {"value": -x}}, higher_is_better={"m.py:Cost on y": True})
        add_run(kept, number, [case("a", checks=checks, higher_is_better={"m.py:Cost on y": False}), namesake])
    found = review()
    assert {change.figure for change in found.changes if change.worse} == {
        "wer on text: value",
        "wer on text: drop",
        "m.py:Cost on y: value",
        "m.py:Mode on y: mean_error",
        "m.py:Mode on y: value",  # Nobody said which way is worse.
    }
    assert {x.figure for x in found.changes if x.better} == {"f1 on y: value", "m.py:Mode on y: fit_score"}
    assert len(found.warnings) == 1 and "unknown for m.py:Mode on y: value;" in found.warnings[0]


def test_each_built_in_metric_has_its_direction():
    metrics = [name for name in COMPARATORS.names() if issubclass(COMPARATORS[name], TaskMetric)]
    lower = {name for name in metrics if classify_metric(f"{name} on y", "relative", {}).higher_is_better is False}
    assert lower == {"mae", "rmse", "wer", "cer", "perplexity"}


def test_flaky_cases(kept, review):
    pairs = {"flips": "failed", "crashes": "error", "cut-short": "not_run", "steady": "passed"}
    for first, same in [(0, commit(0)), (2, commit(1) + "-dirty"), (4, None)]:
        add_run(kept, first, [case(f"{name}-{first}") for name in pairs], commit=same)
        add_run(kept, first + 1, [case(f"{name}-{first}", status=x) for name, x in pairs.items()], commit=same)
    add_run(kept, 6, [case("retried", flaky=True), case("steady-0", status="failed")])
    assert sorted(review().flaky) == ["crashes-0", "flips-0", "retried"]


@pytest.mark.grid
@pytest.mark.parametrize(
    "accuracies",
    [
        [0.9, 0.902, 0.3, 0.899, 0.901, 0.4, 0.903, 0.898, 0.9, 0.901, 0.2],
        [0.9, 0.902, 0.8, 0.899, 0.901, 0.79, 0.903, 0.898, 0.81, 0.901, 0.8],
        [0.9, 0.5, 0.91, 0.4, 0.905, 0.2],
        [0.9, 0.5, 0.5, 0.91, 0.4, 0.4, 0.905, 0.2],
        [0.9, 0.5, 0.6, 0.9, 0.3, 0.7, 0.9, 0.4, 0.8, 0.9, *[0.2] * 6],
        [0.3, 0.5, 0.45, 0.7, 0.65, 0.8, 0.78, 0.88, 0.86, 0.91, 0.9, 0.6],
    ],
)
def test_regressions_that_were_not_mended_exactly_hide_no_later_one(kept, review, accuracies):
    add_accuracies(kept, accuracies)
    assert accuracies[-1] in [change.after for change in review().standing]
