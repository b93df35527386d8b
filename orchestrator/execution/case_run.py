"""Runs a case's sides on its batches. Examining, recording and the analyses all start from here."""

import dataclasses
from collections.abc import Iterator

from orchestrator.checks.generation import VIEWS
from orchestrator.common.dtypes import Values
from orchestrator.common.notices import Notice, note
from orchestrator.datasets.base import DataBatch
from orchestrator.execution.batches import hooks
from orchestrator.execution.batches.intake import Intake
from orchestrator.execution.batches.reading import Cutter, batches_of
from orchestrator.execution.checking import modes, unread_files
from orchestrator.execution.checking.pairing import Pairing, pair, same_file_warnings
from orchestrator.execution.decoding.generating import Generating, with_answers_read
from orchestrator.execution.job import Job, Role
from orchestrator.execution.sides.side import Side
from orchestrator.plan.plans import Plan, SidePlan
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.plain.signature import Signature, TensorInfo
from orchestrator.tensors.sources import Unread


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
            job.findings.notice(*_same_version(self.model, self.reference))
        self.intake = Intake(job, self.model, self.reference)
        self.generating = Generating(job, self.plan.generate) if self.plan.generate else None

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
        opener.outputs_may_be_uneven |= plan.generate is not None
        self._unread = opener.unread_outputs
        stored = {} if plan.actual is None else opener.tensors(plan.actual, "actual")
        self._stored = {name: Cutter(source) for name, source in stored.items()}
        to_use_up = list(self._stored.values())
        for batch in self.intake.readied(self._read(opener, to_use_up)):
            yield batch
            job.done += batch.samples if plan.dataset else 0
        job.enter("reading data", "data")
        for cutter in to_use_up:
            cutter.require_all_used()
        job.findings.notice(*opener.notices, *(self.generating.doubts() if self.generating else ()))

    def _read(self, opener: Opener, to_use_up: list[Cutter]) -> Iterator[DataBatch]:
        for batch in batches_of(self.plan, opener, to_use_up):
            self.job.total = batch.total or 0
            if self.generating and batch.unlabelled is not None:  # They are those of the prompts' own tokens.
                batch.labels = batch.unlabelled = None
            if opener.titled_inputs and batch.expected is None and batch.labels is None:
                self._warn_of_titles(opener)
            yield batch
            self.job.enter("reading data", "data")

    def pairings(self) -> Iterator[Pairing]:
        """Of every batch, from a fresh start."""
        self.reset()
        return map(self.run, self.batches())

    def run(self, batch: DataBatch) -> Pairing:
        pairing = self.pair_of(self.model, self.reference, batch, self.plan, remember=self.job.task.shares_reference)
        if self.model and self.reference and self.model.is_code and self.reference.is_code:
            self.model.imports().require_apart_from(self.reference.imports())
        pairing.dtype_advice = next(filter(None, (side.runtime.dtype_advice for side in self.sides)), None)
        if self._unread:
            pairing.notices += unread_files.doubts_about(self._unread, pairing, self.plan)
        return pairing

    def pair_of(
        self, side: Side | None, reference: Side | None, batch: DataBatch, plan: Plan, *, remember: bool
    ) -> Pairing:
        """With no `side`, the stored outputs stand in for it; with no `reference`, the expected ones."""
        passages = None
        if self.generating and side:
            actual, theirs, passages = self.generating.outputs(side, reference, batch)
        else:
            actual = self.outputs_of(side, batch)
            theirs = self.outputs_of(reference, batch, remember=remember) if reference else None
        expected: Values | None = theirs if reference else batch.expected
        self.job.enter("reading expected outputs", "data")
        if self.generating and expected:
            actual, expected = with_answers_read(actual, expected), with_answers_read(expected, actual)
        if self.generating and expected and side is None and VIEWS & actual.keys():  # A dump may hold only the text.
            expected = {name: value for name, value in expected.items() if name in actual or name not in VIEWS}
        pairing = pair(batch, actual, expected, plan, batch.expected if reference else batch.also_expected)
        if passages:
            pairing.passages, pairing.by_step = passages, frozenset(pairing.leave_out_padding(passages.real))
        return pairing

    def outputs_of(self, side: Side | None, batch: DataBatch, *, remember: bool = False) -> Values:
        """With no side, the stored ones."""
        if side and self.generating:
            return self.generating.outputs(side, None, batch).own
        if side:
            return side.infer(batch, remember=remember)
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
            self.job.findings.notice(*cutter.source.doubt_titles())
            if namesake := expected.get(cutter.source.origin):
                self.job.findings.notice(*same_file_warnings(name, cutter.source, namesake))

    def _warn_of_titles(self, opener: Opener) -> None:
        for name, source in opener.titled_inputs.items():
            shape = opener.info(name).shape
            if shape is None or not all(isinstance(size, int) for size in shape):
                self.job.findings.notice(*source.doubt_titles())

    def _with_timed_shapes(self, signature: Signature) -> Signature:
        """The first group of `shapes` serves for generated inputs that state none."""
        groups = self.plan.benchmark.shapes if self.plan.benchmark else None
        if signature is None or not groups or self.plan.dataset is not None or self.model is None:
            return signature
        shapes = self.model.feed.data_shapes(groups[0], [info.name for info in signature])
        return [_with_shape(info, shapes.get(info.name), self.plan.inputs) for info in signature]


def _same_version(model: Side, reference: Side) -> Iterator[Notice]:
    """Only a note: a matrix over versions may well hold the installed one."""
    own, other = model.loaded.used, reference.loaded.used
    is_meant_to_differ = model.host is not reference.host and any(
        side.plan.environment and side.plan.environment.has_own_python for side in (model, reference)
    )
    if is_meant_to_differ and own.version and (own.runtime, own.version) == (other.runtime, other.version):
        yield note(f"both sides ran {own.runtime} {own.version}")


def _with_shape(info: TensorInfo, shape: list[int] | None, inputs: object) -> TensorInfo:
    spec = inputs.get(info.name) if isinstance(inputs, dict) else None
    is_generated = spec is not None and (spec.random or spec.fill is not None)
    return dataclasses.replace(info, shape=tuple(shape)) if shape is not None and is_generated else info
