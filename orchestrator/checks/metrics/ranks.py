"""Serve the metrics that go by the order of all values, and so keep each one."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from orchestrator.common.dtypes import Array


class AnswerPairs(NamedTuple):
    """This holds a sample's answers and labels as the bytes of float64 values, which are small and hashable."""

    answers: bytes
    labels: bytes

    @classmethod
    def of(cls, answers: Any, labels: Any) -> Self:
        return cls(np.asarray(answers, np.float64).tobytes(), np.asarray(labels, np.float64).tobytes())

    def to_arrays(self) -> tuple[Array, Array]:
        return np.frombuffer(self.answers), np.frombuffer(self.labels)


def join_pairs(samples: Sequence[AnswerPairs]) -> tuple[Array, Array, Array]:
    """Return all answers, all labels, and the sample that each belongs to."""
    answers, labels = AnswerPairs(*(b"".join(column) for column in zip(*samples, strict=True))).to_arrays()
    return answers, labels, np.repeat(np.arange(len(samples)), [len(each.labels) // 8 for each in samples])


def average_by_sample(values: Array, owners: Array, count: int) -> Array:
    """Return the mean of each sample's values, which is NaN for a sample with none."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.bincount(owners, values, count) / np.bincount(owners, minlength=count))


def count_below(values: Array, among: Array) -> Array:
    """Count, for each value, those of `among` that are lower, and half of those that are equal."""
    among = np.sort(among)
    return np.asarray((np.searchsorted(among, values, "left") + np.searchsorted(among, values, "right")) / 2)


def build_tie_matrix(places: Array, owners: Array, shape: tuple[int, int]) -> Any:
    """Build a matrix that turns the samples' weights into the weight at each place in an order."""
    from scipy import sparse

    return sparse.csr_array((np.ones(len(places)), (places, owners)), shape)


def compute_midranks(weights: Array) -> Array:
    """Return, for each place, the weight below it and half of its own."""
    return np.asarray(np.cumsum(weights, axis=0) - weights / 2)
