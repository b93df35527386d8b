"""Find the best class and the softmax of a row of scores."""

import numpy as np

from orchestrator.checks.base import NanFound
from orchestrator.checks.numerics.threaded_chunks import CHUNK, Scratch, map_rows
from orchestrator.common.dtypes import Array


def take_scores(scores: Array, classes: Array) -> Array:
    """Take one class's score from each row of a matrix."""
    return np.asarray(scores[np.arange(len(scores)), classes])


def find_best(scores: Array) -> tuple[Array, Array]:
    """Return the first best class in each row of a matrix, and its score."""
    best = scores.argmax(axis=1)
    highest = take_scores(scores, best)
    if np.isnan(highest).any():  # To argmax, NaN is higher than any number.
        raise NanFound
    return best, highest


def find_best_classes(scores: Array) -> tuple[Array, Array]:
    """Return the best classes along the last axis of any tensor, and their scores, both flat."""
    if scores.size <= CHUNK:
        return find_best(scores.reshape(-1, scores.shape[-1]))
    best, highest = map_rows(lambda _, chunk: find_best(chunk), scores)
    return best, highest


def shift(scratch: Scratch, scores: Array) -> tuple[Array, Array]:
    """Return the best classes, and the scores less their row's highest. Float64 keeps the digits of a tiny KL.

    Scores of +inf share all the mass. A row of only −inf has no distribution, and comes out as NaN.
    """
    best, highest = find_best(scores)
    shifted = scratch.copy("shifted", scores)
    shifted -= highest.astype(np.float64)[:, None]
    if (highest == np.inf).any():
        shifted[scores == np.inf] = 0
    return best, shifted


def weigh(scratch: Scratch, shifted: Array) -> tuple[Array, Array]:
    """Return the softmax, as weights and each row's total of them."""
    weights = np.exp(shifted, out=scratch.like("weights", shifted))
    return weights, np.einsum("ij->i", weights)
