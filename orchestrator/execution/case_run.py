"""Runs a case's sides on its batches. Examining, recording and the analyses all start from here."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from orchestrator.common.dtypes import Values
from orchestrator.common.notices import Notice, note
from orchestrator.datasets.batches import DataBatch
from orchestrator.execution.answerer_choice import add_search, choose_answerer, choose_roles
from orchestrator.execution.answering.answerer import Answerer, Answers
from orchestrator.execution.answering.reference_reruns import ReferenceReruns
from orchestrator.execution.batches import hooks, pooling
from orchestrator.execution.batches.reading import BatchReader, adopt_batches
from orchestrator.execution.batches.side_batch import CaseBatch
from orchestrator.execution.checking import modes, unread_files
from orchestrator.execution.goldens.sample_marks import SampleMarks, may_be_a_baseline
from orchestrator.execution.intake import Intake
from orchestrator.execution.job import Job, Role
from orchestrator.execution.outputs.padded_outputs import ExtraAnswer, PaddingFinder
from orchestrator.execution.outputs.pairing import Pairing, pair, warn_of_same_file
from orchestrator.execution.outputs.passages import TokenPassages
from orchestrator.execution.sides.loaded_models import Loader, load
from orchestrator.execution.sides.side import Side
from orchestrator.plan.plans import Plan, SidePlan
from orchestrator.tensors.from_specs import Opener


class CaseRun:
    """`intake` readies each batch, `model` and `reference` answer it, and their outputs are paired."""

    def __init__(self, job: Job, *, keeps_model: bool = True, load_reference: Loader = load) -> None:
        """Without `keeps_model`, the model is a temporary one that no later run will load."""
        self.job, self.plan, self.sides = job, job.plan, list[Side]()
        if model := self._open(self.plan.model, "model", load, keep=keeps_model):
            job.findings.used = model.loaded.used
        if reference := self._open(self.plan.reference, "reference", load_reference):
            job.findings.reference_used = reference.loaded.used
        if model and reference:
            model.feed.other, reference.feed.other = reference.feed, model.feed
            job.findings.notice(*_note_same_version(model, reference))
        self.roles = choose_roles(self.plan, reference)
        own, theirs = (self._drive(side) if side else None for side in (model, reference))
        self.model, self.reference = add_search(self.plan, own, theirs, self._prepare_other_data)
        self._answerers = [each for each in (self.model, self.reference) if each]
        self.in_float64: Answerer | None = None  # The reference once more, if a check needs that.
        if reference and modes.needs_reruns(self.plan, self.roles.default_mode):
            reference.enter("loading", "load")
            self.in_float64 = self._drive(reference.make_float64_twin())
        self.intake = Intake(job, model, reference)
        self._unread: Mapping[str, list[Path]] = {}  # Reading passed these files over, in folders of outputs.
        self._leaves_padding_out = self.intake.regroups or (self.plan.dataset and self.plan.dataset.leaves_padding_out)
        # Outputs that have roles lie along the answer, and not along the inputs.
        may_need_padding = (self._leaves_padding_out or self.plan.masks) and not self.roles.views
        self._padding = PaddingFinder(self.plan, self._ask_for_another_length) if may_need_padding else None

    def _open(self, plan: SidePlan | None, role: Role, loader: Loader, *, keep: bool = True) -> Side | None:
        if plan is None:
            return None
        other = self.sides[0].loaded if self.sides else None
        side = Side(self.job, plan, role, loader(self.job, plan, role, other=other, keep=keep))
        self.sides.append(side)
        self.job.on_close.append(side.close)
        return side

    def _drive(self, side: Side) -> Answerer:
        return choose_answerer(side, self.sides)(side)

    def _prepare_other_data(self, batches: Iterable[DataBatch]) -> Iterator[CaseBatch]:
        return self.intake.prepare(adopt_batches(self.job, batches))

    def reset(self) -> None:
        for answerer in self._answerers:
            answerer.reset()

    def open_reader(self, seed_shift: int = 0) -> BatchReader:
        job, plan = self.job, self.plan
        job.enter("reading data", "data")
        opener = Opener(job.fetch, *self.intake.describe_wanted_data(), seed_shift, fetch_if_there=job.fetch_if_there)
        opener.label_kind = self.roles.label_kind or modes.choose_label_kind(plan)
        opener.has_own_labels = plan.labels is not None
        opener.outputs_may_be_uneven = modes.has_a_metric(plan) or bool(self.roles.views)
        opener.takes_chats = bool(self.sides) and not any(side.runtime.gives_logits for side in self.sides)
        opener.answers_whole_clips = self.roles.tokens is not None
        self._unread = opener.unread_outputs
        return BatchReader(job, opener, self.roles.select_labels)

    def read_batches(self, seed_shift: int = 0) -> Iterator[CaseBatch]:
        """Yield each batch, ready for both sides."""
        job, plan, reader = self.job, self.plan, self.open_reader(seed_shift)
        marks = SampleMarks()
        for batch in self.intake.prepare(reader.read()):
            if batch.samples.labels is not None and may_be_a_baseline(plan):
                marks.add(batch)
            yield batch
            job.done += batch.samples.finished if plan.dataset else 0
        job.enter("reading data", "data")
        reader.require_all_used()
        job.findings.notice(*self.list_last_notices(reader), *marks.find_doubts(plan))

    def list_last_notices(self, reader: BatchReader) -> list[Notice]:
        """List what reading and answering have to say once the last batch has been run."""
        return [*reader.notices, *(doubt for each in self._answerers for doubt in each.find_doubts())]

    def run_batches(self) -> Iterator[Pairing]:
        """Run every batch, from a fresh start."""
        self.reset()
        return map(self.run_batch, self.read_batches())

    def run_batch(self, batch: CaseBatch, *, timed: Values | None = None) -> Pairing:
        """Have both sides answer, and pair their outputs. `timed` is as for `Answerer.answer`."""
        return self.pair_batch(batch, self.answer_batch(batch, timed=timed))

    def answer_batch(self, batch: CaseBatch, *, timed: Values | None = None) -> Answers:
        if self.model:
            return self.model.answer(batch, self.reference, timed=timed)
        stored = Answers(self._read_actual(batch))
        return stored.beside(self.reference.answer(batch)) if self.reference else stored

    def pair_batch(self, batch: CaseBatch, answers: Answers) -> Pairing:
        pairing = self._pair_answers(batch, answers, self.plan)
        if self.reference and self.in_float64:
            name = functools.partial(self._name_as_paired, batch, answers.own)
            pairing.reruns = ReferenceReruns(self.reference, self.in_float64, batch, name)
        if len(self.sides) == 2 and all(side.is_code for side in self.sides):
            self.sides[0].read_imports().require_apart_from(self.sides[1].read_imports())
        pairing.dtype_advice = next(filter(None, (side.runtime.dtype_advice for side in self.sides)), None)
        if self._unread:
            pairing.notices += unread_files.find_doubts(self._unread, pairing, self.plan)
        return pairing

    def _name_as_paired(self, batch: CaseBatch, actual: Values, of_the_reference: Values) -> Values:
        return pair(batch, actual, of_the_reference, self.plan).expected or {}

    def _read_actual(self, batch: CaseBatch) -> Values:
        """Return the outputs that something else has stored, which stand in for a model's."""
        actual, findings = batch.actual or {}, self.job.findings
        if (
            self.plan.pool or self.plan.postprocess
        ):  # What it makes of them no longer shows their files, or whether rows were missing.
            expected = {each.source.origin: each.source for each in (batch.expected or {}).values()}
            for name, unread in actual.items():
                findings.notice(*unread.source.doubt_titles())
                if namesake := expected.get(unread.source.origin):
                    findings.notice(*warn_of_same_file(name, unread.source, namesake))
        actual = pooling.pool(
            self.job, self.plan.pool, actual, batch.for_model, are_files=isinstance(self.plan.actual, str)
        )
        return hooks.postprocess(self.job, self.plan.postprocess, actual, batch.for_model)

    def run_variant(self, variant: Answerer, base: Answerer, batch: CaseBatch) -> Pairing:
        """Pair the outputs of a variant with those of the side that it varies, under their own names."""
        batch = batch._replace(expected=None, also_expected=None)
        return self._pair_answers(batch, variant.answer(batch, base), Plan(unchecked=self.plan.unchecked))

    def _pair_answers(self, batch: CaseBatch, answers: Answers, plan: Plan) -> Pairing:
        """With no reference's answers, the expected outputs stand in. `plan` says which names go together."""
        self.job.enter("reading expected outputs", "data")
        actual, theirs = answers.own, answers.theirs
        expected, also = (batch.expected, batch.also_expected) if theirs is None else (theirs, batch.expected)
        if expected:
            actual, expected = self.roles.from_stored(
                actual, expected, batch.samples, is_actual_stored=self.model is None
            )
        pairing = pair(batch, actual, expected, plan, also)
        pairing.roles, pairing.departures, pairing.failures = self.roles, answers.departures, answers.failures
        if answers.passages:
            pairing.follow_steps(answers.passages, answers.by_step)
        elif self._padding and (self._leaves_padding_out or batch.for_model.mask_name in self.plan.masks):
            pairing.known_padding = self._padding.find_unpadded(pairing)
            pairing.unpadded.update(pairing.known_padding if self._leaves_padding_out else {})
            if self.plan.dataset and self.plan.dataset.is_running_text:
                pairing.passages = TokenPassages.of_windows(batch.for_model)
        return pairing

    def _ask_for_another_length(self, batch: CaseBatch) -> ExtraAnswer | None:
        """Ask both sides, so that two with random numbers of one seed stay in step."""
        own = self.model.answer_another_length(batch.for_model) if self.model else None
        theirs = self.reference.answer_another_length(self.intake.prepare_undivided(batch)) if self.reference else None
        if self._leaves_padding_out and not (own or theirs):
            text = "no side takes texts of another length, so padding is compared in all but the task's own scores"
            self.job.findings.notice(note(f"{text}; a check's `mask` leaves it out"))
        return own or theirs


def _note_same_version(model: Side, reference: Side) -> Iterator[Notice]:
    """This is only a note, since a matrix over versions may well hold the installed one."""
    own, other = model.loaded.used, reference.loaded.used
    is_meant_to_differ = model.host is not reference.host and any(
        side.plan.environment and side.plan.environment.has_own_python for side in (model, reference)
    )
    if is_meant_to_differ and own.version and (own.runtime, own.version) == (other.runtime, other.version):
        yield note(f"both sides ran {own.runtime} {own.version}")
