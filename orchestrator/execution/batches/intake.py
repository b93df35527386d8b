"""Readies each batch for both sides: the hooks, a fixed text length, and the reference's own batches."""

import dataclasses
import difflib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import suggest
from orchestrator.datasets.base import DataBatch
from orchestrator.execution.batches import hooks, padding
from orchestrator.execution.batches.regrouping import regrouped
from orchestrator.execution.job import Job
from orchestrator.execution.sides.side import Side
from orchestrator.tensors.plain.signature import Signature, TensorInfo
from orchestrator.tensors.plain.token_inputs import MASK


class Intake:
    def __init__(self, job: Job, model: Side | None, reference: Side | None) -> None:
        self._job, self._plan, self._reference = job, job.plan, reference
        self._sides = [side for side in (model, reference) if side]
        self._has_own_start = bool(reference and reference.plan.starts_from_raw_data)
        lengths = [side.feed.fixed_length if side else None for side in (model, reference)]
        self.regroups = bool(reference and reference.plan.batch) or len(set(lengths) - {None}) > 1
        self._length, self._reference_length = lengths if self.regroups else [lengths[0] or lengths[1]] * 2

    def signatures(self) -> tuple[Signature, Signature]:
        """What the data should be like: by one side, and by the other where that says nothing."""
        sides = sorted(self._sides, key=lambda side: self._hook_of(side) is not None)
        known = [side.feed.wants for side in sides if side.feed.wants is not None]
        if not known:
            return None, None
        first, second = known[0], known[1] if len(known) > 1 else []
        others = {info.name: info for info in second}
        return [_completed(info, others.get(info.name)) for info in first], second

    def _hook_of(self, side: Side) -> str | None:
        return side.plan.preprocess if side.plan.starts_from_raw_data else self._plan.preprocess

    def readied(self, batches: Iterable[DataBatch]) -> Iterator[DataBatch]:
        if not self.regroups:
            return map(self._ready_as_one, batches)
        return self._watching_for_effect(self._regrouped(map(self._ready_for_model, batches)))

    def reference_batches(self, batch: DataBatch) -> list[DataBatch]:
        """Those that hold this batch's samples, and no others."""
        if not self.regroups:
            return [self.undivided(batch)]
        (own,) = (each.for_reference for each in self._regrouped([dataclasses.replace(batch)]))
        return [group for group, row, _ in own if row == 0] if isinstance(own, list) else [own or batch]

    def undivided(self, batch: DataBatch) -> DataBatch:
        """As the reference would take it with no `batch` of its own."""
        if isinstance(batch.for_reference, DataBatch):
            return batch.for_reference
        if not (self.regroups or self._has_own_start):
            return batch
        self._ready_for_reference(own := self._start_of_reference(batch))
        return own

    def _ready_as_one(self, batch: DataBatch) -> DataBatch:
        self._ready_for_model(batch)
        if self._has_own_start:
            batch.for_reference = self.undivided(batch)
        return batch

    def _ready_for_model(self, batch: DataBatch) -> DataBatch:
        if self._has_own_start or self._plan.preprocess:
            batch.raw = dataclasses.replace(batch)
        if self._plan.preprocess:
            hooks.preprocess(self._job, self._plan.preprocess, batch)
        self._pad(batch, self._length)
        if self.regroups or batch.may_be_filled:
            batch.constants = frozenset().union(*(side.feed.constants(batch.inputs) for side in self._sides))
        takers = [side for side in self._sides if not side.plan.starts_from_raw_data]
        if not self._plan.preprocess:  # A reference with no hook at all takes the same.
            takers = [side for side in self._sides if self._hook_of(side) is None]
        self._require_taken(batch, takers, self._plan.preprocess)
        return batch

    def _start_of_reference(self, batch: DataBatch) -> DataBatch:
        return dataclasses.replace(batch.raw if batch.raw and self._has_own_start else batch, for_reference=None)

    def _ready_for_reference(self, batch: DataBatch) -> None:
        assert self._reference is not None
        hook = self._reference.plan.preprocess
        if hook:
            batch.raw = dataclasses.replace(batch)
            hooks.preprocess(self._job, hook, batch, "reference")
        self._reference.enter("feeding", "data")
        self._pad(batch, self._reference_length)
        if self._has_own_start and batch.may_be_filled:
            batch.constants = frozenset(self._reference.feed.constants(batch.inputs))
        if hook or (self._has_own_start and self._plan.preprocess):
            self._require_taken(batch, [self._reference], hook)

    def _regrouped(self, batches: Iterable[DataBatch]) -> Iterator[DataBatch]:
        assert self._reference is not None
        pairs = ((batch, self._start_of_reference(batch)) for batch in batches)
        return regrouped(pairs, self._reference.plan.batch, self._ready_for_reference)

    def _watching_for_effect(self, batches: Iterable[DataBatch]) -> Iterator[DataBatch]:
        differs = False
        for batch in batches:
            if not differs and isinstance(batch.for_reference, list):
                ends = batch.for_reference[0].batch, batch.for_reference[-1].batch
                differs = any(_extent(group) != _extent(batch) for group in ends)
            yield batch
        if not differs and self._reference and self._reference.plan.batch:
            text = (
                "`reference.batch` has no effect: its batches are the same as the model's; change the dataset's `batch`"
            )
            self._job.findings.notice(Notice(text, Code.UNUSED_KEY))

    def _pad(self, batch: DataBatch, length: int | None) -> None:
        if batch.padding is None:
            return
        padding.pad_to(batch, length)
        if not batch.padding.has_token and self._plan.judges_padding and not np.all(batch.input_named(MASK)):
            text = "the tokenizer has no pad token, so texts are padded with id 0; name one as `dataset.pad_token`"
            self._job.findings.notice(Notice(text, Code.NO_PAD_TOKEN))

    def _require_taken(self, batch: DataBatch, sides: Sequence[Side], hook: str | None) -> None:
        """Each side takes the inputs that it declares, so a misspelt one would be dropped in silence."""
        declaring = [side for side in sides if side.feed.inputs is not None]
        if not declaring:
            return
        taken = {source for side in declaring for source in side.feed.sources(batch.inputs).values()}
        taken |= {spec.source or name for side in sides for name, spec in side.feed.stated.items()}
        supplied = {name for side in declaring for name in side.feed.supplied(batch.inputs)}
        unfed = sorted(taken - batch.inputs.keys() - supplied)
        may_be_for_postprocess = hook and any(side.plan.postprocess for side in sides)
        may_be_for_preprocess = not hook and any(map(self._hook_of, self._sides))
        for name in sorted(batch.inputs.keys() - taken - batch.optional - self._plan.masks):
            why = f"no side declares {name!r}" + (f"; {suggest(name, unfed)}" if unfed else "")
            if any(name in side.feed.carried for side in declaring):
                raise declaring[0].misfit(f"`state` feeds {name!r}, so the data of that name would go unused", batch)
            looks_misspelt = bool(difflib.get_close_matches(name, unfed))
            if not looks_misspelt and (may_be_for_postprocess or may_be_for_preprocess):
                continue
            if may_be_for_postprocess or (len(declaring) < len(sides) and not looks_misspelt):
                self._job.findings.notice(Notice(why, Code.UNUSED_INPUT))
            else:
                raise declaring[0].misfit(why, batch)


def _completed(info: TensorInfo, other: TensorInfo | None) -> TensorInfo:
    """What one side leaves open, as a Python function does, the other may settle."""
    if other is None or info.dtype is not None:
        return info
    if info.shape is None:
        return other
    return dataclasses.replace(info, dtype=other.dtype)


def _extent(batch: DataBatch) -> object:
    real = padding.real_tokens(batch)
    return batch.rows if real is None else real.shape
