"""Figures that depend on what the numbers are: tiny values, probabilities, a pair of logits, a lone score."""

import numpy as np
import pytest
from scipy.special import log_softmax, rel_entr, softmax
from sklearn.metrics import roc_auc_score

from orchestrator import compare
from orchestrator.suite.case_template import read_default_check

RANDOM = np.random.default_rng(0)
LOGITS, OTHER_LOGITS = RANDOM.normal(size=(2, 30, 5))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
def test_the_default_atol_is_at_most_a_hundredth_of_the_largest_expected_value(dtype):
    expected = np.array([0, 1e-7, -4e-6, np.inf], dtype)
    near, far = (expected + np.array([x, 0, 0, 0], dtype) for x in (3.9e-8, 4.1e-8))
    assert compare(near, expected) and not compare(far, expected)
    assert "atol 4e-08" in compare(far, expected).message
    assert compare(far, expected, atol=1e-6)


def test_the_default_atol_stays_against_zeros_and_goes_by_the_judged_values():
    assert compare(np.float32([9e-6]), np.float32([0]))
    actual, expected = np.float32([[1.5e-6, 1]]), np.float32([[1e-6, 1]])
    assert compare(actual, expected) and not compare(actual, expected, mask=[[1, 0]])
    late = np.append(np.full(100_000, 1e-6, "f4"), np.float32(1))
    assert compare(late + np.float32(5e-6), late)


@pytest.mark.parametrize("forms", [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(("dtype", "within"), [("f8", 1e-9), ("f2", 1e-2)])
def test_kl_and_perplexity_are_the_same_for_logits_and_their_probabilities(forms, dtype, within):
    actual, expected = (
        (x, softmax(x, 1))[form].astype(dtype) for x, form in zip((LOGITS, OTHER_LOGITS), forms, strict=True)
    )
    kl = rel_entr(softmax(OTHER_LOGITS, 1), softmax(LOGITS, 1)).sum(axis=1).mean()
    assert compare(actual, expected, "kl", max=0).metrics["mean_kl"] == pytest.approx(kl, rel=within)
    perplexity = compare(actual, None, "perplexity", labels=np.zeros(30, int), max=0).metrics["value"]
    assert perplexity == pytest.approx(np.exp(-log_softmax(LOGITS, 1)[:, 0].mean()), rel=within)


def test_scores_says_what_the_values_leave_open():
    actual, expected = [[0.999, 0.001]], [[0.9, 0.1]]
    figures = [compare(actual, expected, "kl", max=0, scores=kind).metrics["kl"] for kind in (None, "logits")]
    assert figures == pytest.approx([0.3666, 0.0041], abs=1e-4)
    parts = softmax(LOGITS, 1), softmax(OTHER_LOGITS, 1)
    with pytest.raises(ValueError, match="state `scores: logits` or"):
        compare(*parts, "kl", max=0.01, region=":, :3")
    assert not compare(*parts, "kl", max=0.1, region=":, :3", scores="probabilities")


def test_a_side_that_stops_giving_probabilities_is_not_read_two_ways(project):
    rows = [[0.5, 0.5], [4.0, 1.0]]
    case = {"dataset": {"format": "arrays", "inputs": {"x": [1, 2]}}, "actual": {"y": rows}, "expected": {"y": rows}}
    checks = {"open": {}, "stated": {"scores": "logits"}}
    run = project.run(
        [{"name": name, **case, "compare": {"mode": "kl", "max": 0.01, **x}} for name, x in checks.items()]
    )
    assert run.ends == {"open": "data", "stated": "passed"}


def test_auc_ranks_two_logits_as_their_probabilities():
    logits, labels = LOGITS[:, :2] + 9 * OTHER_LOGITS[:, :1], np.arange(30) % 2
    wanted = roc_auc_score(labels, softmax(logits, 1)[:, 1])
    for scores in (logits, softmax(logits, 1)):
        assert compare(scores, None, "auc", labels=labels, min=1).metrics["value"] == pytest.approx(wanted)


def test_a_lone_logit_needs_a_threshold():
    logits, labels = [0.2, -1.5, 2.5], [1, 0, 1]
    with pytest.raises(ValueError, match="state `threshold`, which for a logit is 0"):
        compare(logits, None, "accuracy", labels=labels, min=1)
    assert compare(logits, None, "accuracy", labels=labels, min=1, threshold=0)


def test_a_row_of_padding_doesnt_turn_probabilities_into_logits():
    actual, expected = (np.vstack([softmax(x, 1), np.zeros(5)]) for x in (LOGITS, OTHER_LOGITS))
    wanted = rel_entr(expected, actual).sum(axis=1).mean()
    assert compare(actual, expected, "kl", max=0).metrics["mean_kl"] == pytest.approx(wanted)


def test_probabilities_that_quantising_has_cut_short_are_not_taken_for_logits():
    rows = np.floor(256 * softmax(2 * np.random.default_rng(1).normal(size=(4, 1000)), 1)) / 256
    for mode, keys in (("kl", {"expected": rows[::-1]}), ("perplexity", {"labels": [0] * 4})):
        with pytest.raises(ValueError, match="add up to less than 1; state `scores"):
            compare(rows, mode=mode, max=1, **keys)


def test_a_probability_that_is_too_small_for_float16_isnt_impossible():
    expected = np.float32([[0.999, 0.001, 1e-9]])
    assert compare(expected.astype("f2"), expected, "kl", max=1e-4)


def test_auc_keeps_the_order_of_tiny_probabilities():
    scores = np.float32([[1, 1e-24], [1, 1e-23], [1, 1e-22], [1, 1e-21]])
    assert compare(scores, None, "auc", labels=[0, 0, 1, 1], min=1)


def test_a_discovered_folder_has_the_same_cap_on_its_atol(tmp_path):
    options = read_default_check(tmp_path)
    assert not compare(np.float32([1.3e-7, 2.6e-7]), np.float32([1e-7, 2e-7]), **options)
    assert compare(np.float32([5e-8, 1]), np.float32([0, 1]), **options)
    assert compare(["text"], ["text"], **options)
