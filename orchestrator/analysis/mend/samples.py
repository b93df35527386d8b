"""The search sees about half of a case's batches. The others show whether what it found holds elsewhere."""

import dataclasses

from orchestrator.execution.batches.side_batch import CaseBatch
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.plan.plans import Plan

FEWEST_UNSEEN = 8
_MOST_SEARCHED, _MOST_BYTES = 1000, 512 * 2**20
_FEWEST_BATCHES = _FOLDS = 8


class SampleSplit:
    """It observes a run on all the data. A sample's rows stay together, though they may fill several batches."""

    def __init__(self) -> None:
        self._groups: list[int] = []  # For each batch, the number of the group that it lies in.
        self._samples: list[int] = []
        self._searched: dict[int, CaseBatch] = {}
        self._next_group, self._stride = 0, 2

    def update(self, pairing: Pairing) -> None:
        samples = pairing.batch.samples
        self._groups.append(self._next_group)
        self._samples.append(samples.finished if samples.are_parts else max(samples.rows, samples.finished))
        if self._next_group % self._stride == 0:
            self._searched[len(self._groups) - 1] = pairing.batch
        self._next_group += samples.leave_none_open
        while self._is_too_much() and self._stride < self._next_group:  # Sorted data is still searched throughout.
            self._stride *= 2
            self._searched = {i: x for i, x in self._searched.items() if self._groups[i] % self._stride == 0}

    def _is_too_much(self) -> bool:
        held = ((*x.for_model.inputs.values(), *(x.samples.originals or ())) for x in self._searched.values())
        size = sum(getattr(value, "nbytes", 0) for values in held for value in values)
        return self.searched_samples > _MOST_SEARCHED or size > _MOST_BYTES

    def search_too(self, number: int, batch: CaseBatch) -> None:
        """Move a batch to the search's, unless that would part it from the rest of its group."""
        if self._groups.count(self._groups[number]) == 1:
            self._searched[number] = batch

    def is_searched(self, number: int) -> bool:
        return number in self._searched

    @property
    def searched(self) -> list[CaseBatch]:
        return [self._searched[number] for number in sorted(self._searched)]

    def list_folds(self) -> list[int]:
        """Deal the searched batches out to a few folds."""
        groups = [self._groups[number] for number in sorted(self._searched)]
        folds = {group: place % _FOLDS for place, group in enumerate(dict.fromkeys(groups))}
        return [folds[group] for group in groups]

    @property
    def searched_samples(self) -> int:
        return sum(self._samples[number] for number in self._searched)

    @property
    def unseen_samples(self) -> int:
        return sum(self._samples) - self.searched_samples

    def plan_smaller_batches(self, plan: Plan) -> Plan | None:
        """Return a plan that cuts the dataset into enough batches to keep some back, if this one doesn't."""
        total = sum(self._samples)
        if plan.dataset is None or len(self._groups) > 2 or total < 2 * FEWEST_UNSEEN or plan.dataset.batch == 1:
            return None
        size = max(min(plan.dataset.batch, total) // _FEWEST_BATCHES, 1)
        return dataclasses.replace(plan, dataset=plan.dataset.model_copy(update={"batch": size}))
