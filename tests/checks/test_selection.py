"""`axis`, `mask` and `ignore` give what one would get by moving and dropping the values beforehand."""

import numpy as np
import pytest

from orchestrator import compare

RANDOM = np.random.default_rng(0)
EXPECTED = RANDOM.normal(size=(3, 4, 5, 6)).astype("f4")
ACTUAL = (EXPECTED + RANDOM.normal(size=EXPECTED.shape) / 2).astype("f4")
ON_ROWS = [
    {"mode": "top_k"},
    {"mode": "ranking", "k": 2},
    {"mode": "kl", "max": 1},
    {"mode": "cosine", "per": "row", "min": 0},
]
ON_VALUES = [{"atol": 0.5}, {"atol": 0.5, "per": "row"}, {"mode": "snr", "min_db": 3}, {"mode": "range"}]


@pytest.mark.parametrize("check", ON_ROWS)
@pytest.mark.parametrize("axis", [0, 1, -2])
def test_axis(check, axis):
    moved = (np.moveaxis(side, axis, -1) for side in (ACTUAL, EXPECTED))
    assert compare(ACTUAL, EXPECTED, **check, axis=axis).metrics == compare(*moved, **check).metrics


@pytest.mark.parametrize("check", ON_ROWS)
def test_an_unstated_axis_is_doubted_and_rows_of_one_are_refused(check):
    assert "state `axis`" in str(compare(ACTUAL, EXPECTED, **check).warnings)
    assert "axis" not in str(compare(ACTUAL[0], EXPECTED[0], **check).warnings)
    with pytest.raises(ValueError, match="`axis`"):
        compare(ACTUAL[:, :, :1, :1], EXPECTED[:, :, :1, :1], **check)


@pytest.mark.parametrize("check", ON_ROWS + ON_VALUES)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_mask(check, rank):
    mask = (np.arange(np.prod(ACTUAL.shape[:rank])) % 3 > 0).reshape(ACTUAL.shape[:rank])
    wild = ACTUAL.copy()
    wild[~mask] = np.nan
    kept = compare(ACTUAL[mask], EXPECTED[mask], **check)
    assert compare(wild, EXPECTED, **check, mask=mask).metrics == pytest.approx(kept.metrics)


def test_a_mismatch_is_reported_where_it_lies_in_the_whole_output():
    wrong = EXPECTED.copy()
    wrong[2, 3, 1, 4] += 1
    assert "[2, 3, 1, 4]" in compare(wrong, EXPECTED, mask=np.eye(3, 4, 1), region="1:, :, 1:").message


def test_ignore():
    labels = EXPECTED.argmax(1)
    labels[1, 2:] = 255
    metrics = compare(ACTUAL, mode="top_k", labels=labels, axis=1, ignore=255).metrics
    assert (metrics["rows"], metrics["correct"]) == (90 - 18, (ACTUAL.argmax(1) == labels).sum())
    with pytest.raises(ValueError, match="nothing is judged"):
        compare(ACTUAL, mode="top_k", labels=np.full_like(labels, 255), axis=1, ignore=255)
    with pytest.raises(ValueError, match="needs labels of"):
        compare(ACTUAL, mode="top_k", labels=labels.transpose(0, 2, 1), axis=1)


def test_top_k_names_ties_and_doubts_class_ids():
    assert "1 of the 2 missed only by ties" in compare([[0.5, 0.5], [0.1, 0.9]], mode="top_k", labels=[0, 0]).message
    ids = np.array([[3, 7, 1], [0, 2, 9]])
    assert "class ids" in str(compare(ids, ids, "top_k").warnings)
    assert "class ids" not in str(compare(ids.astype("u1"), ids.astype("u1"), "top_k").warnings)
