"""A row of scores: its best class, and its softmax."""

import numpy as np

from orchestrator.checks.base import NanFound
from orchestrator.checks.numerics.threaded_chunks import CHUNK, Scratch, by_rows
from orchestrator.common.dtypes import Array


def score_of(scores: Array, classes: Array) -> Array:
    """One class's in each row of a matrix."""
    return np.asarray(scores[np.arange(len(scores)), classes])


def best_of(scores: Array) -> tuple[Array, Array]:
    """The first best class in each row of a matrix, and its score."""
    best = scores.argmax(axis=1)
    highest = score_of(scores, best)
    if np.isnan(highest).any():  # To argmax, NaN is higher than any number.
        raise NanFound
    return best, highest


def best_classes(scores: Array) -> tuple[Array, Array]:
    """Likewise along the last axis of any tensor, flat."""
    if scores.size <= CHUNK:
        return best_of(scores.reshape(-1, scores.shape[-1]))
    best, highest = by_rows(lambda _, chunk: best_of(chunk), scores)
    return best, highest


def shift(scratch: Scratch, scores: Array) -> tuple[Array, Array]:
    """The best classes, and the scores less their row's highest. In float64, so that a KL of 1e-12 keeps its digits.

    Scores of +inf share all the mass. A row of only −inf has no distribution, and comes out as NaN.
    """
    best, highest = best_of(scores)
    shifted = scratch.copy("shifted", scores)
    shifted -= highest.astype(np.float64)[:, None]
    if (highest == np.inf).any():
        shifted[scores == np.inf] = 0
    return best, shifted


def weigh(scratch: Scratch, shifted: Array) -> tuple[Array, Array]:
    """The softmax, as weights and each row's total of them."""
    weights = np.exp(shifted, out=scratch.like("weights", shifted))
    return weights, np.einsum("ij->i", weights)
