"""What a check draws must agree with its verdict."""

import numpy as np
import pytest

from orchestrator import compare
from orchestrator.records.results import Margin
from orchestrator.reports.html.plotting import build_bar, shade_cells


def test_merged_classes_count_only_their_wrong_answers():
    labels = np.arange(100)
    answers = np.where(labels < 60, (labels + 1) % 60, labels)
    matrix = compare(answers, labels=labels, mode="accuracy", min=1).explanation.confusion
    assert (matrix.merged, np.sum(matrix.counts), np.trace(np.array(matrix.counts)[:-1, :-1])) == (85, 60, 0)


@pytest.mark.parametrize("k", [1, 2])
def test_the_diagonal_of_top_k_holds_the_rows_that_are_right(k):
    scores = np.array([[1.0, 1, 0], [2, 1, 0], [0, 1, 2], [-np.inf] * 3])
    check = compare(scores, labels=[0, 1, 2, 0], mode="top_k", k=k)
    assert np.trace(check.explanation.confusion.counts) == check.metrics["correct"]
    assert all(sample.label != sample.predicted for sample in check.explanation.samples)


def boxes(starts, scores=None, **more):
    found = {"boxes": np.array([[x, 0, x + 10, 10] for x in starts], float), "classes": np.ones(len(starts), int)}
    return [found | more | ({} if scores is None else {"scores": np.array(scores)})]


def strays(check):
    return {each.of: [box.is_stray for box in each.boxes] for each in check.explanation.scenes[0].overlays}


def test_a_duplicate_or_a_faint_box_that_fails_the_check_is_drawn_as_a_stray():
    check = compare(boxes([0, 0, 50], [0.9, 0.8, 0.1]), boxes([0], [0.9]), mode="detections", min=1)
    assert strays(check) == {"reference": [False], "model": [True, True, False]}


def test_a_faint_hit_and_a_crowd_are_no_strays():
    labels = boxes([0, 20, 40], crowd=np.array([False, False, True]))
    check = compare(boxes([90, 40, 0], [0.9, 0.8, 0.1]), labels=labels, mode="map", min=1)
    assert strays(check) == {"label": [True, False, False], "model": [True, False, False]}


def test_rounding_is_not_shown_as_a_difference():
    labels = np.zeros(10, int)
    check = compare(
        np.int64(np.arange(10) < 3), np.int64(np.arange(10) < 2), labels=labels, mode="accuracy", max_drop=0.1
    )
    assert "the drop is 0.1, which meets `max_drop: 0.1`" in check.message
    assert build_bar(check.margins[0]).about == "must be at most 0.1"


def test_an_undecided_ratio_claims_no_room():
    margin = Margin(figure="ratio", value=1.1, limit=1.05, holds=True, bound=1.3)
    assert build_bar(margin).about.endswith("too noisy to tell, so it passes")


def test_a_long_answer_is_cut_where_the_model_parts_from_the_reference():
    middle = " word" * 300
    check = compare([f"b{middle} no"], [f"b{middle} yes"], labels=[f"a{middle} yes"], mode="wer", max=0)
    (lost,) = check.explanation.samples
    assert lost.answer.endswith("no") and lost.reference_answer.endswith("yes")


def test_mismatches_everywhere_are_shaded_evenly():
    error_map = compare(np.ones((20, 45)), np.zeros((20, 45))).explanation.error_map
    assert list(shade_cells(error_map)) == [4]


def test_long_orders_are_shown_around_the_place_where_they_part():
    expected = -np.arange(1000.0)
    actual = expected.copy()
    actual[[500, 501]] = expected[[501, 500]]
    (sample,) = compare(actual[None], expected[None], mode="ranking").explanation.samples
    assert sample.answer == "(497 higher) … 497 > 498 > 499 > 501 > 500 > 502 > 503 > 504 > …"
    assert (sample.label, sample.predicted) == (500, 501) and "499 > 500 > 501" in sample.truth


@pytest.mark.parametrize(("mode", "labels"), [("auc", [0, 0, 1, 1]), ("spearman", [1, 2, 3, 4])])
def test_only_the_samples_that_change_places_are_lost(mode, labels):
    check = compare([10.0, 30, 20, 40], [0.1, 0.2, 0.3, 0.4], labels=labels, mode=mode, max_drop=0.01)
    assert [each.row for each in check.explanation.samples if each.kind != "worst"] == [1, 2]
    assert (check.metrics["lost"], check.metrics["gained"]) == (2, 0)
