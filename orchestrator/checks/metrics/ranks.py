"""For the metrics that go by the order of all values, and so keep each one."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from orchestrator.common.dtypes import Array


class Pairs(NamedTuple):
    """A sample's answers and labels, as the bytes of float64 values: those are small, and can be hashed."""

    answers: bytes
    labels: bytes

    @classmethod
    def of(cls, answers: Any, labels: Any) -> Self:
        return cls(np.asarray(answers, np.float64).tobytes(), np.asarray(labels, np.float64).tobytes())

    def arrays(self) -> tuple[Array, Array]:
        return np.frombuffer(self.answers), np.frombuffer(self.labels)


def joined(samples: Sequence[Pairs]) -> tuple[Array, Array, Array]:
    """All answers, all labels, and the sample that each belongs to."""
    answers, labels = Pairs(*(b"".join(column) for column in zip(*samples, strict=True))).arrays()
    return answers, labels, np.repeat(np.arange(len(samples)), [len(each.labels) // 8 for each in samples])


def ties_by_sample(places: Array, owners: Array, shape: tuple[int, int]) -> Any:
    """A matrix that turns the samples' weights into the weight at each place in an order."""
    from scipy import sparse

    return sparse.csr_array((np.ones(len(places)), (places, owners)), shape)


def midranks(weights: Array) -> Array:
    """For each place: the weight below it, and half of its own."""
    return np.asarray(np.cumsum(weights, axis=0) - weights / 2)
