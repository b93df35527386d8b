"""Runs a case's sides on its batches. Examining, recording and the analyses all start from here."""

import dataclasses
from collections.abc import Iterator

from orchestrator.data.datasets.base import DataBatch
from orchestrator.data.signature import Signature, TensorInfo
from orchestrator.data.sources import Unread
from orchestrator.data.tensors import Opener
from orchestrator.dtypes import Values
from orchestrator.execution import hooks, modes
from orchestrator.execution.batches import Cutter, batches_of
from orchestrator.execution.intake import Intake
from orchestrator.execution.job import Job, Role
from orchestrator.execution.pairing import Pairing, pair, same_file_warnings
from orchestrator.execution.side import Side
from orchestrator.plan.plans import SidePlan


class CaseRun:
    def __init__(self, job: Job) -> None:
        self.job, self.plan, self.sides = job, job.plan, list[Side]()
        self.model = self._open(self.plan.model, "model")
        if self.model:
            job.findings.used = self.model.loaded.used
        self.reference = self._open(self.plan.reference, "reference")
        if self.reference:
            job.findings.reference_used = self.reference.loaded.used
        if self.model and self.reference:
            self.model.feed.other, self.reference.feed.other = self.reference.feed, self.model.feed
        self.intake = Intake(job, self.model, self.reference)

    def _open(self, plan: SidePlan | None, role: Role) -> Side | None:
        if plan is None:
            return None
        side = Side(self.job, plan, role, other=self.sides[0].loaded if self.sides else None)
        self.sides.append(side)
        self.job.on_close.append(side.close)
        return side

    def reset(self) -> None:
        for side in self.sides:
            side.reset()

    def batches(self, seed_shift: int = 0) -> Iterator[DataBatch]:
        job, plan = self.job, self.plan
        job.enter("reading data", "data")
        signature, other_signature = self.intake.signatures()
        opener = Opener(job.fetch, self._with_timed_shapes(signature), other_signature, seed_shift)
        opener.label_kind, opener.outputs_may_be_uneven = modes.label_kind(plan), modes.has_a_metric(plan)
        stored = {} if plan.actual is None else opener.tensors(plan.actual, "actual")
        self._stored = {name: Cutter(source) for name, source in stored.items()}
        to_use_up = list(self._stored.values())
        for batch in self.intake.readied(self._read(opener, to_use_up)):
            yield batch
            job.done += batch.samples if plan.dataset else 0
        job.enter("reading data", "data")
        for cutter in to_use_up:
            cutter.require_all_used()
        job.findings.notice(*opener.notices)

    def _read(self, opener: Opener, to_use_up: list[Cutter]) -> Iterator[DataBatch]:
        for batch in batches_of(self.plan, opener, to_use_up):
            self.job.total = batch.total or 0
            if opener.titled_inputs and batch.expected is None and batch.labels is None:
                self._warn_of_titles(opener)
            yield batch
            self.job.enter("reading data", "data")

    def pairings(self) -> Iterator[Pairing]:
        """Of every batch, from a fresh start."""
        self.reset()
        return map(self.run, self.batches())

    def run(self, batch: DataBatch) -> Pairing:
        actual = self.actual_outputs(batch)
        expected: Values | None = batch.expected
        also_expected = batch.also_expected
        if self.reference:
            expected, also_expected = self.reference.infer(batch, remember=self.job.task.shares_reference), expected
            if self.model and self.model.scope and self.reference.scope:
                self.model.scope.require_apart_from(self.reference.scope)
        self.job.enter("reading expected outputs", "data")
        pairing = pair(batch, actual, expected, self.plan, also_expected)
        pairing.dtype_advice = next(filter(None, (side.runtime.dtype_advice for side in self.sides)), None)
        return pairing

    def actual_outputs(self, batch: DataBatch) -> Values:
        if self.model:
            return self.model.infer(batch)
        outputs = {
            name: cutter.next_rows(batch) if self.plan.dataset else Unread.whole(cutter.source)
            for name, cutter in self._stored.items()
        }
        if self.plan.postprocess:
            self._warn_before_postprocess(batch)
        return hooks.postprocess(self.job, self.plan.postprocess, outputs, batch)

    def _warn_before_postprocess(self, batch: DataBatch) -> None:
        """What the hook makes of stored outputs no longer shows their files, or whether rows were missing."""
        unread = (each for each in (batch.expected or {}).values() if isinstance(each, Unread))
        expected = {each.source.origin: each.source for each in unread}
        for name, cutter in self._stored.items():
            self.job.findings.notice(*cutter.source.titles_left_out())
            if namesake := expected.get(cutter.source.origin):
                self.job.findings.notice(*same_file_warnings(name, cutter.source, namesake))

    def _warn_of_titles(self, opener: Opener) -> None:
        for name, source in opener.titled_inputs.items():
            shape = opener.info(name).shape
            if shape is None or not all(isinstance(size, int) for size in shape):
                self.job.findings.notice(*source.titles_left_out())

    def _with_timed_shapes(self, signature: Signature) -> Signature:
        """The first group of `shapes` serves for generated inputs that state none."""
        groups = self.plan.benchmark.shapes if self.plan.benchmark else None
        if signature is None or not groups or self.plan.dataset is not None or self.model is None:
            return signature
        shapes = self.model.feed.data_shapes(groups[0], [info.name for info in signature])
        return [_with_shape(info, shapes.get(info.name), self.plan.inputs) for info in signature]


def _with_shape(info: TensorInfo, shape: list[int] | None, inputs: object) -> TensorInfo:
    spec = inputs.get(info.name) if isinstance(inputs, dict) else None
    is_generated = spec is not None and (spec.random or spec.fill is not None)
    return dataclasses.replace(info, shape=tuple(shape)) if shape is not None and is_generated else info
