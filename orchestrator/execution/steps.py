"""Runs a case's sides on its batches. Judging, recording and analysis all start from here."""

import dataclasses
from collections.abc import Iterator

from orchestrator.data.datasets.base import Feed
from orchestrator.data.signature import Signature, TensorInfo
from orchestrator.data.tensors import Opener
from orchestrator.dtypes import Values
from orchestrator.execution.job import Job
from orchestrator.execution.pairing import Step, Unread, as_readers, pair
from orchestrator.execution.side import Side, apply_postprocess, apply_preprocess
from orchestrator.execution.stored import Cutter, feeds_of
from orchestrator.suite.sides import model_side, reference_side


class Execution:
    def __init__(self, job: Job) -> None:
        self.job, self.case = job, job.case
        own, other = model_side(self.case), reference_side(self.case)
        self.model = Side(job, own, "model") if own else None
        if self.model:
            used = job.result.used = self.model.loaded.used
            job.result.runtime, job.result.device = used.runtime, used.device
        self.reference = Side(job, other, "reference") if other else None
        if self.reference:
            job.result.reference_used = self.reference.loaded.used

    def feeds(self, seed_shift: int = 0) -> Iterator[Feed]:
        job = self.job
        job.enter("reading data", "data")
        opener = Opener(job.fetch, self._signature(), seed_shift)
        stored = {} if self.case.actual is None else opener.tensors(self.case.actual, "actual")
        self._stored = {name: Cutter(source) for name, source in stored.items()}
        for feed in feeds_of(self.case, opener, self._stored.values()):
            job.total = feed.total or 0
            yield apply_preprocess(job, feed)
            job.done += feed.samples if self.case.dataset else 0
            job.enter("reading data", "data")
        job.warn(*opener.warnings, *(self.model.runtime.warnings if self.model else ()))
        job.warn(*(f"reference: {each}" for each in (self.reference.runtime.warnings if self.reference else ())))

    def steps(self) -> Iterator[Step]:
        return map(self.step, self.feeds())

    def step(self, feed: Feed) -> Step:
        actual = self.model.run(feed) if self.model else self._stored_outputs(feed)
        expected = feed.expected
        if self.reference:
            expected = as_readers(
                self.reference.run(feed, remember=self.job.task.params.get("shared_reference", False))
            )
        self.job.enter("reading expected outputs", "data")
        return pair(feed, actual, expected, self.case.rename)

    def _stored_outputs(self, feed: Feed) -> Values:
        outputs: Values = {name: cutter.source for name, cutter in self._stored.items()}
        if self.case.dataset:
            outputs = {name: Unread(cutter.source, cutter.reader(feed)) for name, cutter in self._stored.items()}
        if self.case.dataset and self.case.postprocess:
            outputs = {name: unread.read(TensorInfo()) for name, unread in outputs.items()}
        return apply_postprocess(self.job, self.case.postprocess, outputs, feed.inputs)

    def _signature(self) -> Signature:
        """The model's. What it leaves open, as a Python function does, the reference's may settle."""
        signatures = [side.runtime.signature for side in (self.model, self.reference) if side]
        known = [signature for signature in signatures if signature is not None]
        if not known:
            return None
        others = {info.name: info for info in known[-1]}
        signature = [others.get(info.name, info) if info.dtype is None else info for info in known[0]]
        groups = self.case.benchmark.shapes if self.case.benchmark else None
        if groups and self.case.dataset is None:  # The first group's shapes serve for inputs that state none.
            return [_with_shape(info, groups[0].get(info.name), self.case.inputs) for info in signature]
        return signature


def _with_shape(info: TensorInfo, shape: list[int] | None, inputs: object) -> TensorInfo:
    spec = inputs.get(info.name) if isinstance(inputs, dict) else None
    is_generated = spec is not None and (spec.random or spec.fill is not None)
    return dataclasses.replace(info, shape=tuple(shape)) if shape is not None and is_generated else info
