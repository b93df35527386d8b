"""What an output or a label may look like, and what would be a wrong pass if it were let through."""

import numpy as np
import pytest

import orchestrator

NAN = float("nan")
BOX = {"boxes": [[0, 0, 9, 9]], "classes": [1]}
FOUND = {**BOX, "scores": [0.9]}


def score(mode, answers, labels=None, reference=None, **options):
    gate = {"max": 0.1} if mode in ("wer", "mae") else {"min": 0.9}
    return orchestrator.compare(answers, reference, mode, labels=labels, **gate, **options)


@pytest.mark.parametrize(
    ("mode", "answers", "labels", "options", "words"),
    [
        ("accuracy", [0, 1], [0, 1, 1], {}, "a row or an item for each"),
        ("accuracy", [[0.9, 0.1], [0.2, 0.8]], [[1, 0], [0, 1]], {}, "one-hot"),
        ("accuracy", [[0.9, 0.1], [0.2, 0.8]], [0, 2], {}, "sample 1: a label is 2"),
        ("accuracy", np.eye(9)[[1] * 20], np.eye(9, dtype=int)[[2] * 20], {}, "one-hot rows"),
        ("f1", [[0.1, 0.1, 0.1]], [[0, 0, 1]], {"threshold": 0.5}, "several labels at once"),
        ("auc", [[0.1, 0.2, 0.3]], [[0, 1, 1]], {}, "several labels at once"),
        ("f1", ["a", "b"], ["a", "b"], {"average": "binary"}, "`classes` gives names"),
        ("map", {key: [x, x] for key, x in FOUND.items()}, {key: [x, x] for key, x in BOX.items()}, {}, "one image's"),
        ("answer_f1", [[0.5, 1.5]], ["a"], {}, "`rename`"),
        ("accuracy", [0.2, 0.8], [0, 2], {}, "one score tells apart only"),
        ("accuracy", [3.0, 0.8], [1, 1], {}, "state `threshold`"),
        ("accuracy", [0, 1], ["cat", "dog"], {}, "`classes` doesn't list 'cat'"),
        ("accuracy", ["cat", "dog"], [0, 1], {}, "`classes` doesn't list 'cat'"),
        ("accuracy", [0, 1], [0.5, 1], {}, "must be class ids"),
        ("accuracy", [0, 1], [7, 7], {"ignore": 7}, "every sample is left out"),
        ("f1", [0, 2], [0, 2], {"average": "binary"}, "a label is 2"),
        ("f1", [0, 0], [0, 0], {"average": "binary"}, "undefined"),
        ("iou", np.zeros((1, 3, 4, 5)), np.zeros((1, 4, 5), int), {}, "`axis`"),
        ("auc", [0.1, 0.9], [1, 1], {}, "only one class"),
        ("auc", np.eye(3), [0, 1, 1], {}, "one score for a label, or two"),
        ("pearson", [0.1, 0.1, 0.1], [1, 2, 3], {}, "all the same"),
        ("pearson", [[0.1] * 3] * 2, [[1, 2, 3]] * 2, {}, "all the same"),
        ("spearman", [1, 2, 3], [5, 5, 5], {}, "all the same"),
        ("mae", [1.0, 2.0], [1.0, NAN], {}, "label is NaN"),
        ("mae", [[1.0, 2.0]], [1.0], {}, "doesn't fit"),
        ("wer", [[3, 4]], ["a b"], {}, "needs text"),
        ("wer", ["", ""], ["", " "], {}, "all empty"),
        ("entity_f1", [0, 1], [0, 1], {}, "list the tags in `classes`"),
        ("entity_f1", ["PER"], ["PER"], {}, "not a tag"),
        ("entity_f1", ["O"], ["O"], {}, "no entity"),
        ("answer_f1", {"start_logits": [[1, 2]], "end_logits": [[1, 2]]}, ["a"], {}, "only a `squad` dataset"),
        ("map", [BOX], [BOX], {}, "no 'scores'"),
        ("map", [{**FOUND, "scores": [0.9, 0.8]}], [BOX], {}, "2 values of scores for 1 boxes"),
        ("map", [FOUND], [{**BOX, "boxes": [[5, 5, 2, 2]]}], {}, "labels are xyxy"),
        ("map", [FOUND], [{**BOX, "iscrowd": [1]}], {}, "may have `crowd`"),
        ("map", [FOUND], [{**BOX, "classes": ["cat"]}], {}, "class ids and the other names"),
        ("map", [FOUND], [{"boxes": [], "classes": []}], {}, "no box"),
    ],
)
def test_what_cannot_be_scored(mode, answers, labels, options, words):
    with pytest.raises(ValueError, match=words):
        score(mode, answers, labels, **options)


@pytest.mark.parametrize(
    ("mode", "right", "broken", "labels"),
    [
        ("accuracy", [[0.0, 1.0]], [[0.0, NAN]], [1]),
        ("accuracy", [0.0], [NAN], [0]),
        ("auc", [0.0, 1.0], [0.0, NAN], [0, 1]),
        ("mae", [1.0], [float("inf")], [1.0]),
        ("map", [FOUND], [{"boxes": [[0, 0, 9, 9], [NAN] * 4], "scores": [0.9, 0], "classes": [1, 1]}], [BOX]),
    ],
)
def test_nan_on_either_side_fails(mode, right, broken, labels):
    assert score(mode, right, labels, right).passed
    for sides in ((broken, right), (right, broken)):
        check = score(mode, sides[0], labels, sides[1])
        assert not check.passed and " holds " in check.message


@pytest.mark.parametrize("overflowed", [[-np.inf] * 3, [np.inf, np.inf, 0]])
def test_scores_that_overflowed_are_not_class_0(overflowed):
    assert score("accuracy", [[0.5, -np.inf, -np.inf], [0, np.inf, -np.inf]], [0, 1]).passed
    with pytest.raises(ValueError, match="infinite best score"):
        score("accuracy", [overflowed], [0])


def test_what_is_left_out_is_not_judged():
    scores = np.array([[[0, 1], [1, 0], [NAN, NAN]], [[1, 0], [0, 1], [0, 1]]])
    mask = [[1, 1, 0], [1, 1, 1]]
    for labels, left_out in (
        ([[1, 0, -100], [0, 1, 0]], {"ignore": -100}),
        ([[1, 0, 1], [0, 1, 0]], {"mask": mask}),
        ([[1, 0], [0, 1, 0]], {"mask": mask}),
    ):
        assert score("accuracy", scores, labels, **left_out).metrics == {"value": 0.8, "samples": 2}
    moved = score("accuracy", scores.transpose(0, 2, 1), [[1, 0, 1], [0, 1, 0]], mask=mask, axis=1)
    assert moved.metrics["value"] == 0.8
    assert score("accuracy", scores, [[1, 0, 0], [0, 0, 0]], region=":, :2").metrics["value"] == 0.75
    assert score("mae", [[1.0, 9.0], [2.0, 9.0]], [1, 2.5], region=":, 0").metrics["value"] == 0.25


def test_the_references_answers_stand_in_for_labels():
    scores = np.array([[0.1, 0.9], [0.8, 0.2], [0.3, 0.7], [0.6, 0.4]])
    for answers in (scores[[0, 1, 2, 2]], np.array([1, 0, 1, 1])):
        figures = score("accuracy", answers, None, scores).metrics
        assert (figures["value"], figures["reference_value"], figures["lost"]) == (0.75, 1, 1)
    assert score("wer", ["a b c x"], None, ["a b c d"]).metrics["value"] == 0.25
    with pytest.raises(ValueError, match="state `axis` or `threshold`"):
        score("iou", np.full((1, 4, 4), 0.3), None, np.full((1, 4, 4), 0.7))
    assert score("iou", np.full((1, 4, 4), 0.3), None, np.full((1, 4, 4), 0.7), threshold=0.5).metrics["value"] == 0


def test_without_labels_whole_numbers_are_not_mistaken():
    quantised = (255 * np.eye(20)).astype("u1")
    with pytest.raises(ValueError, match="state `axis`"):
        score("accuracy", quantised[::-1], None, quantised)
    assert score("accuracy", quantised[::-1], None, quantised, axis=-1).metrics["value"] == 0
    assert score("accuracy", np.eye(20)[::-1], None, np.eye(20)).metrics["value"] == 0
    assert score("accuracy", [[1.0, 2, 3]], None, [[0.0, 1, 3]]).metrics["value"] == 1 / 3
    assert score("accuracy", [1.0, -1.0], [1, -1]).passed


def test_an_output_may_have_lost_its_padding_or_all_that_has_no_label():
    labels = [[-100, 1, -100, 0, -100, -100], [-100, 2, 2, 2, 2, -100]]
    for answers in ([[0, 1, 0, 1, 0], [0, 2, 2, 2, 2, 0]], [[1, 1], [2, 2, 2, 2]]):
        assert score("accuracy", answers, labels, ignore=-100).metrics["value"] == 5 / 6


def test_what_may_not_mean_what_it_seems_gets_a_warning():
    assert "pooled" in score("accuracy", [[0, 0, 0]] * 2, [[0, 1, 1], [0, 0, 0]]).warnings[0]
    assert "pooled" in score("pearson", [[0, 101], [1, 100]], [[1, 100], [0, 101]]).warnings[0]
    assert "under 0" in score("detections", boxes((0, 1, 1), (300, -1, 1)), None, boxes((0, 1, 1))).warnings[0]
    assert "no effect" in score("accuracy", [[0.1, 0.9]], [1], threshold=0.95).warnings[0]


def test_the_record_names_the_samples_that_changed_with_both_answers():
    names = {"classes": ["cat", "dog", "eel"]}
    check = score("f1", [0, 2, 2, 0], [0, 1, 2, 1], [0, 1, 1, 2], **names)
    listed = [(x.kind, x.row, x.truth, x.answer, x.reference_answer) for x in check.explanation.samples]
    assert listed == [
        ("lost", 1, "dog", "eel", "dog"),
        ("gained", 2, "eel", "eel", "dog"),
        ("wrong", 3, "dog", "cat", "eel"),
    ]
    assert "the worst is sample 1: got 'eel', expected 'dog'" in check.message

    many = score("mae", np.arange(1500.0), np.zeros(1500), np.zeros(1500))
    assert many.metrics["lost"] == many.explanation.totals["lost"] == 1499
    assert [each.row for each in many.explanation.samples] == list(range(1499, 499, -1))


def boxes(*rows):
    table = np.array(rows, float).reshape(-1, 3)
    corners = table[:, :1] + [0, 0, 100, 100]
    return [{"boxes": corners, "scores": table[:, 1], "classes": table[:, 2]}]


@pytest.mark.parametrize(
    ("found", "share"),
    [
        (boxes((500, 0.8, 2), (1, 0.9, 1)), 1),
        (boxes((0, 0.9, 1), (500, 0.4, 2), (900, 0.1, 1)), 1),  # One slipped below `min_score`, and still is a partner.
        (boxes((0, 0.9, 1), (0, 0.9, 1), (500, 0.8, 2)), 4 / 5),
        (boxes((0, 0.9, 1), (500, 0.8, 1)), 2 / 4),
        (boxes((9, 0.9, 1), (500, 0.8, 2)), 2 / 4),
        (boxes((0, 0.6, 1), (500, 0.8, 2)), 2 / 4),  # Its score is too far from the other's.
        (boxes(), 0),
    ],
)
def test_detections(found, share):
    check = score("detections", found, None, boxes((0, 0.9, 1), (500, 0.65, 2)), min_score=0.5)
    assert (check.metrics["value"], check.warnings) == (share, [])


def test_detections_that_prove_nothing():
    with pytest.raises(ValueError, match="neither side has a box"):
        score("detections", boxes((0, 0.1, 1)), None, boxes((0, 0.1, 1)), min_score=0.5)
    faded = score("detections", boxes((0, 0, 1)), None, boxes((0, 0.9, 1)), min_score=0.5, max_score_gap=1)
    assert (faded.passed, faded.metrics["value"], faded.warnings[0][-12:]) == (False, 1, "[low-scores]")


class Hits(orchestrator.Metric):
    def measure(self, answer, label):
        return answer.argmax() == label, 1

    def formula(self, hits, count):
        return hits / count


def test_a_metric_of_ones_own_gets_the_bound_of_the_built_in_one():
    scores, labels = np.eye(3)[[0] * 40], [0] * 40
    own, built_in = (score(mode, scores, labels, scores, confidence=0.95) for mode in (f"{__file__}:Hits", "accuracy"))
    assert own.metrics == built_in.metrics and own.metrics["value_bound"] < 0.94
