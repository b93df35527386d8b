import re
from functools import partial

import numpy as np
import pytest
from scipy import stats

import orchestrator
from orchestrator.checks.base import COMPARATORS
from orchestrator.checks.metrics.base import TaskMetric

import simulations

BOX = {"boxes": [[0, 0, 9, 9]], "classes": [1]}
PERFECT = {
    "perplexity": (0, 1),
    **dict.fromkeys(("accuracy", "f1", "auc", "iou", "dice"), (0, 1)),
    **dict.fromkeys(("mae", "rmse", "pearson", "spearman"), (0.5, 1.5)),
    **dict.fromkeys(("wer", "cer", "bleu", "rouge", "answer_f1", "answer_match"), ("it is a cat", "it was the dog")),
    **dict.fromkeys(("ndcg", "mrr", "recall"), (np.eye(40)[0], np.eye(40)[1])),
    "entity_f1": (["B-X", "O"], ["O", "I-X"]),
    **dict.fromkeys(("map", "detections"), (BOX, BOX)),
}


def right_in(right, of, reference=None, **gates):
    def answers(count):
        return (np.arange(of) < count).astype(int)

    theirs = None if reference is None else answers(reference)
    return orchestrator.compare(answers(right), theirs, "accuracy", labels=np.ones(of, int), **gates)


@pytest.mark.parametrize(
    ("gates", "passes"),
    [
        ({"min": "57%"}, True),
        ({"min": 0.5701}, False),
        ({"min": 0.1, "max": 0.56}, False),
        ({"min_relative": "95%"}, True),
        ({"min_relative": 0.9501}, False),
        ({"max_drop": "3%"}, True),
        ({"max_drop": 0.0299}, False),
        ({"max_drop": 0.5, "min": 0.6}, False),
    ],
)
def test_limits_include_their_ends_and_all_must_hold(gates, passes):
    check = right_in(57, 100, 60, **gates)
    assert check.passed == passes
    figures = {"value": 0.57, "reference_value": 0.6, "relative": 0.95, "drop": 0.03, "samples": 100}
    assert check.metrics == pytest.approx({**figures, "lost": 3, "gained": 0})


@pytest.mark.parametrize(
    ("mode", "gates", "words"),
    [
        ("accuracy", {}, "needs a gate"),
        ("accuracy", {"confidence": 0.95}, "needs a gate"),
        ("accuracy", {"max_relative": 1.1}, "higher is better"),
        ("wer", {"min_relative": 0.9}, "lower is better"),
        ("accuracy", {"min": "most"}, "percentage"),
        ("accuracy", {"min": "nan"}, "finite"),
        ("accuracy", {"min": 0.9, "confidence": 95}, "between 0.5"),
        ("accuracy", {"max_drop": 0}, "needs a `reference`"),
    ],
)
def test_gates_that_cannot_work(mode, gates, words):
    with pytest.raises(ValueError, match=words):
        orchestrator.compare([1], mode=mode, labels=[1], **gates)


def test_a_reference_at_or_below_zero_has_no_relative():
    check = orchestrator.compare(["a x"], ["a b"], "wer", labels=["a b"], max_drop=0.5)
    assert check.passed and "relative" not in check.metrics
    with pytest.raises(ValueError, match="use `max_drop`"):
        orchestrator.compare(["a b"], ["a b"], "wer", labels=["a b"], max_relative=2)
    with pytest.raises(ValueError, match="use `max_drop`"):  # −1 is twice −0.5.
        orchestrator.compare([3.0, 2, 1], [3.0, 1, 2], "pearson", labels=[1, 2, 3], min_relative=0.99)


@pytest.mark.parametrize(("right", "of"), [(20, 20), (45, 50), (794, 872), (1, 30)])
def test_the_bounds_on_an_accuracy_are_clopper_and_pearsons(right, of):
    exact = stats.binomtest(right, of).proportion_ci(0.9)
    figures = right_in(right, of, min=0, max=1, confidence="95%").metrics
    slack = (exact.high - exact.low) / 25
    assert (figures["value_bound"], figures["value_other_bound"]) == pytest.approx(exact, abs=slack)


def test_a_ceiling_on_an_accuracy_needs_evidence_too():
    assert [right_in(0, of, max=0.01, confidence=0.95).passed for of in (50, 500)] == [False, True]


def test_every_metric_is_tried_below():
    assert set(PERFECT) == {name for name in COMPARATORS.names() if issubclass(COMPARATORS[name], TaskMetric)}


@pytest.mark.grid
@pytest.mark.parametrize("mode", PERFECT)
def test_a_few_samples_that_agree_prove_little(mode):
    def check(pairs):
        labels = list(PERFECT[mode]) * pairs
        answers = [{**each, "scores": [1]} for each in labels] if labels[0] is BOX else labels
        answers = 30 * np.eye(2)[labels] if mode == "perplexity" else answers
        given = {} if mode == "detections" else {"labels": labels}
        return orchestrator.compare(answers, answers, mode, max_drop=0.15, confidence=0.95, **given)

    few = check(3)
    assert (few.passed, few.metrics["drop"], "can't decide" in few.message) == (False, 0, True)
    assert check(150).passed


@pytest.mark.parametrize(("lost", "gate"), [(0, {"min_relative": 0.99}), (1, {"max_drop": 0.02}), (0, {"min": 0.88})])
def test_about_as_many_samples_as_it_says_would_decide(lost, gate):
    def check(hundreds):
        return right_in(
            round((90 - lost) * hundreds), round(100 * hundreds), round(90 * hundreds), confidence=0.95, **gate
        )

    needed = check(1).metrics["samples_needed"]
    assert [check(needed / 100 * factor).passed for factor in (0.6, 1.5)] == [False, True]


def test_a_loss_beyond_the_limit_asks_for_no_more_samples():
    assert not re.search("decide", right_in(80, 100, 90, max_drop=0.05, confidence=0.95).message)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("mode", "population"),
    [
        ("accuracy", partial(simulations.classes, losses=0.1, gains=0.3)),
        ("f1", partial(simulations.classes, losses=0.2, kinds=(0.6, 0.3, 0.1), only_in=2)),
        ("accuracy", partial(simulations.tokens, losses=0.02)),
        ("wer", partial(simulations.transcripts, losses=0.3)),
    ],
    ids=["common", "in a rare class", "whole sentences", "only long clips"],
)
def test_a_bound_is_seldom_wrong(mode, population):
    """Of 150 bounds that are each wrong 5% of the time, more than 14 are so once in a hundred seeds."""
    assert max(simulations.shares_wrong(mode, population, 80, 150, 20_000).values()) <= 14 / 150


def test_a_gate_that_nothing_could_fail_gets_a_warning():
    assert right_in(9, 10, min=0).warnings == right_in(9, 10, 10, max_drop=1).warnings != []
    assert orchestrator.compare(["a"], mode="wer", labels=["a"], max=5).warnings
    assert orchestrator.compare([2.0], mode="mae", labels=[2.1], max=3).warnings
    assert not right_in(9, 10, min=0.1).warnings


def test_a_message_says_what_was_measured_and_names_the_limit():
    labels = [0, 1] * 500
    check = orchestrator.compare(
        [1 - x for x in labels[:8]] + labels[8:],
        labels,
        "accuracy",
        labels=labels,
        min=0.9,
        min_relative="99%",
        confidence=0.95,
    )
    assert re.match(
        r"0\.992 on 1,000 samples, against the reference's 1; "
        r"the value is 0\.992, and with 95% confidence at least 0\.98\d+, which meets `min: 0\.9`; "
        r"the model reaches 99\.2% of the reference's score, and with 95% confidence could be as low as 98\.\d+%, "
        r"which is below `min_relative: 99%`; so these samples can't decide: use about [\d,]+; 8 samples got worse",
        check.message,
    ), check.message
