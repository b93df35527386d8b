"""Runs a case's sides on its batches. Examining, recording and the analyses all start from here."""

import dataclasses
import difflib
from collections.abc import Iterator

from orchestrator.data.datasets.base import DataBatch
from orchestrator.data.signature import Signature, TensorInfo, described, info_for, misfit
from orchestrator.data.sources import Unread
from orchestrator.data.tensors import Opener
from orchestrator.dtypes import Values
from orchestrator.execution import hooks
from orchestrator.execution.batches import Cutter, batches_of
from orchestrator.execution.job import Job, Role
from orchestrator.execution.pairing import Pairing, pair, same_file_warnings
from orchestrator.execution.side import Side
from orchestrator.notices import Code, Notice
from orchestrator.plan.plans import SidePlan
from orchestrator.wording import suggest


class CaseRun:
    def __init__(self, job: Job) -> None:
        self.job, self.plan, self.sides = job, job.plan, list[Side]()
        self.model = self._open(self.plan.model, "model")
        if self.model:
            job.findings.used = self.model.loaded.used
        self.reference = self._open(self.plan.reference, "reference")
        if self.reference:
            job.findings.reference_used = self.reference.loaded.used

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
        opener = Opener(job.fetch, self._signature(), seed_shift)
        stored = {} if plan.actual is None else opener.tensors(plan.actual, "actual")
        self._stored = {name: Cutter(source) for name, source in stored.items()}
        for batch in batches_of(plan, opener, self._stored.values()):
            job.total = batch.total or 0
            if opener.titled_inputs and batch.expected is None and batch.labels is None:
                self._warn_of_titles(opener)
            if plan.preprocess:
                hooks.preprocess(job, plan.preprocess, batch)
            self._require_inputs_taken(batch)
            yield batch
            job.done += batch.samples if plan.dataset else 0
            job.enter("reading data", "data")
        job.findings.notice(*opener.notices)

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
        return pair(batch, actual, expected, self.plan, also_expected)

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
            shape = info_for(name, opener.signature).shape
            if shape is None or not all(isinstance(size, int) for size in shape):
                self.job.findings.notice(*source.titles_left_out())

    def _require_inputs_taken(self, batch: DataBatch) -> None:
        """Each side takes the inputs that it declares, so a misspelt one would be dropped in silence."""
        signatures = [side.runtime.signature for side in self.sides if side.runtime.signature is not None]
        declared = {info.name for signature in signatures for info in signature}
        for name in sorted(batch.inputs.keys() - declared - batch.optional) if signatures else ():
            unfed = sorted(declared - batch.inputs.keys())
            why = f"no side declares {name!r}" + (f"; {suggest(name, unfed)}" if unfed else "")
            looks_misspelt = bool(difflib.get_close_matches(name, unfed))
            may_be_for_postprocess = self.plan.preprocess and any(side.plan.postprocess for side in self.sides)
            a_side_takes_any = len(signatures) < len(self.sides)
            if not may_be_for_postprocess and (looks_misspelt or not a_side_takes_any):
                self.job.enter("feeding the model", "data")
                raise misfit(described(batch.inputs), signatures[0], why)
            if looks_misspelt or not may_be_for_postprocess:
                self.job.findings.notice(Notice(why, Code.UNUSED_INPUT))

    def _signature(self) -> Signature:
        """The model's. What it leaves open, as a Python function does, the reference's may settle."""
        known = [side.runtime.signature for side in self.sides if side.runtime.signature is not None]
        if not known:
            return None
        signature = known[0]
        if len(known) > 1:
            others = {info.name: info for info in known[1]}
            signature = [others.get(info.name, info) if info.dtype is None else info for info in signature]
        groups = self.plan.benchmark.shapes if self.plan.benchmark else None
        if groups and self.plan.dataset is None:  # The first group's shapes serve for inputs that state none.
            return [_with_shape(info, groups[0].get(info.name), self.plan.inputs) for info in signature]
        return signature


def _with_shape(info: TensorInfo, shape: list[int] | None, inputs: object) -> TensorInfo:
    spec = inputs.get(info.name) if isinstance(inputs, dict) else None
    is_generated = spec is not None and (spec.random or spec.fill is not None)
    return dataclasses.replace(info, shape=tuple(shape)) if shape is not None and is_generated else info
