"""Notice a reference that gives one and the same answer, whatever the label is."""

from typing import Any

from orchestrator.common import dtypes

_FEWEST_SAMPLES = 4


class Sameness:
    def __init__(self) -> None:
        self._first: tuple[Any, Any] | None = None
        self._samples, self._answers_vary, self._labels_vary = 0, False, False

    def add(self, answer: Any, label: Any) -> None:
        if self._answers_vary:
            return
        first_answer, first_label = self._first = self._first or (answer, label)
        self._answers_vary = not dtypes.are_identical(answer, first_answer)
        self._labels_vary = self._labels_vary or not dtypes.are_identical(label, first_label)
        self._samples += 1
        if self._answers_vary:  # It may be a view of a large batch.
            self._first = None

    @property
    def ignores_the_labels(self) -> bool:
        return self._samples >= _FEWEST_SAMPLES and self._labels_vary and not self._answers_vary
