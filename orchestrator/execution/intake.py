"""Makes each side's batch from the data: it runs `preprocess`, pads to a fixed length, and regroups the samples."""

import dataclasses
import difflib
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import suggest
from orchestrator.execution.batches import hooks, regrouping, token_mask
from orchestrator.execution.batches.side_batch import CaseBatch, SideBatch
from orchestrator.execution.job import Job
from orchestrator.execution.sides.side import Side
from orchestrator.tensors.plain.signature import Signature, TensorInfo
from orchestrator.tensors.plain.token_inputs import MASK


class Intake:
    def __init__(self, job: Job, model: Side | None, reference: Side | None) -> None:
        self._job, self._plan, self._reference = job, job.plan, reference
        self._sides = [side for side in (model, reference) if side]
        self._has_own_start = bool(reference and reference.plan.starts_from_raw_data)
        # With no hook on either side, even a reference that has its own start gets the model's inputs.
        self._inputs_differ = bool(self._has_own_start and (job.plan.preprocess or self._sides[-1].preprocess))
        fed = [side.feed.stated[MASK].source for side in self._sides if MASK in side.feed.stated]
        self._mask_names = [MASK, *filter(None, fed)]
        lengths = [side.feed.fixed_length if side else None for side in (model, reference)]
        self.regroups = bool(reference and reference.plan.batch) or len(set(lengths) - {None}) > 1
        # A processor prepares each of the reference's batches afresh, so the case's hook must run on those too.
        self._has_own_start |= self.regroups and bool(job.plan.dataset and job.plan.dataset.has_processor)
        self._length, self._reference_length = lengths if self.regroups else [lengths[0] or lengths[1]] * 2

    def describe_wanted_data(self) -> tuple[Signature, Signature]:
        """Return what the data should be like: by one side, and by the other where that says nothing."""
        sides = sorted(self._sides, key=lambda side: side.preprocess is not None)
        known = [side.feed.wants for side in sides if side.feed.wants is not None]
        if not known:
            return None, None
        wanted, second = known[0], known[1] if len(known) > 1 else []
        if second:
            others = {info.name: info for info in second}
            wanted = [_complete(info, others.get(info.name)) for info in wanted]
        return self._add_timed_shapes(wanted), second

    def _add_timed_shapes(self, wanted: list[TensorInfo]) -> list[TensorInfo]:
        """A benchmark's first group of `shapes` serves for generated inputs that state none."""
        benchmark, inputs = self._plan.benchmark, self._plan.inputs
        if not (benchmark and benchmark.shapes and self._plan.model and isinstance(inputs, dict)):
            return wanted
        shapes = self._sides[0].feed.to_data_shapes(benchmark.shapes[0], [info.name for info in wanted])
        generated = shapes.keys() & {name for name, spec in inputs.items() if spec.is_generated}
        return [dataclasses.replace(x, shape=tuple(shapes[x.name])) if x.name in generated else x for x in wanted]

    def prepare(self, batches: Iterable[CaseBatch]) -> Iterator[CaseBatch]:
        prepared = map(self._prepare_for_model, batches)
        if self.regroups:
            return self._watch_for_effect(self._regroup(prepared))
        if self._has_own_start:
            return (batch._replace(for_reference=self._prepare_group(batch.as_read)) for batch in prepared)
        return prepared

    def prepare_undivided(self, batch: CaseBatch) -> SideBatch:
        """Return the batch as the reference would take it with no `batch` of its own."""
        if self.regroups:
            return self._prepare_group(self._get_start(batch))
        own = batch.for_reference
        return own if self._has_own_start and isinstance(own, SideBatch) else batch.for_model

    def prepare_groups(self, batch: CaseBatch) -> list[SideBatch]:
        """Return the reference's batches that hold this batch's samples, and no others."""
        if not self.regroups:
            return [self.prepare_undivided(batch)]
        (own,) = (each.for_reference for each in self._regroup([batch]))
        return [own] if isinstance(own, SideBatch) else [group for group, row in own if row == 0]

    def _get_start(self, batch: CaseBatch) -> SideBatch:
        return batch.as_read if self._has_own_start else batch.for_model

    def _prepare_for_model(self, batch: CaseBatch) -> CaseBatch:
        own = as_read = self._read_mask(batch.as_read)
        if self._plan.preprocess:
            own = self._read_mask(hooks.preprocess(self._job, self._plan.preprocess, own))
        own = self._pad(own, self._length)
        if self.regroups or own.may_be_filled:
            constants = frozenset().union(*(side.feed.find_constants(own.inputs) for side in self._sides))
            own = own._replace(constants=constants)
        takers = [side for side in self._sides if not (side.is_reference and self._inputs_differ)]
        self._require_taken(own, takers, self._plan.preprocess)
        for side in (side for side in self._sides if not (side.is_reference and self._has_own_start)):
            self._require_told_of_padding(own, side)
        return batch._replace(as_read=as_read, for_model=own, for_reference=own)

    def _prepare_group(self, batch: SideBatch) -> SideBatch:
        assert self._reference is not None
        if hook := self._reference.preprocess if self._has_own_start else None:
            batch = self._read_mask(hooks.preprocess(self._job, hook, batch, "reference"))
        self._reference.enter("feeding", "data")
        batch = self._pad(batch, self._reference_length)
        if self._has_own_start and batch.may_be_filled:
            batch = batch._replace(constants=frozenset(self._reference.feed.find_constants(batch.inputs)))
        if self._inputs_differ:
            self._require_taken(batch, [self._reference], hook)
        self._require_told_of_padding(batch, self._reference)
        return batch

    def _read_mask(self, batch: SideBatch) -> SideBatch:
        """The mask is `attention_mask`, or what `feed` gives that input. Failing those, it must show."""
        name = next(filter(batch.inputs.__contains__, self._mask_names), None)
        if name is None and (self.regroups or batch.form.padding):
            name = token_mask.find_unnamed_mask(batch.inputs)
        return batch if name is None else batch._replace(mask_name=name).replace_inputs(batch.inputs)

    def _regroup(self, batches: Iterable[CaseBatch]) -> Iterator[CaseBatch]:
        assert self._reference is not None
        starts = ((batch, self._get_start(batch)) for batch in batches)
        return regrouping.regroup(starts, self._reference.plan.batch, self._prepare_group)

    def _watch_for_effect(self, batches: Iterable[CaseBatch]) -> Iterator[CaseBatch]:
        differs, has_padding, unread_mask = False, False, None
        for batch in batches:
            if not (differs or isinstance(batch.for_reference, SideBatch)):
                ends = batch.for_reference[0].group, batch.for_reference[-1].group
                differs = any(_get_size(group) != _get_size(batch.for_model) for group in ends)
            start = self._get_start(batch)
            has_padding |= start.real is not None and not start.real.all()
            if start.real is None and batch.as_read.real is not None and not batch.as_read.real.all():
                unread_mask = batch.as_read.mask_name
            elif not unread_mask and (start.real is None or start.mask_name not in self._mask_names):
                unread_mask = next(token_mask.list_likely_masks(start.inputs), None)
            yield batch
        if not differs and self._reference and self._reference.plan.batch:
            text = "its batches are the same as the model's; change the dataset's `batch`"
            self._job.findings.notice(Notice(f"`reference.batch` has no effect: {text}", Code.UNUSED_KEY))
        elif unread_mask and not has_padding:
            text = (
                f"`reference.batch` doesn't test the padding that {unread_mask!r} seems to mark; "
                f"give the data an {MASK!r} of 1 and 0, as [samples, tokens], which no side need take; "
                "if `preprocess` changes the layout, name that hook under `reference` too"
            )
            self._job.findings.notice(Notice(text, Code.UNUSED_KEY))

    def _pad(self, batch: SideBatch, length: int | None) -> SideBatch:
        lacks_token = batch.form.padding is not None and not batch.form.padding.has_token
        batch = regrouping.pad_to(batch, length)
        if lacks_token and self._plan.judges_padding and batch.real is not None and not batch.real.all():
            text = "the tokenizer has no pad token, so texts are padded with id 0; name one as `dataset.pad_token`"
            self._job.findings.notice(Notice(text, Code.NO_PAD_TOKEN))
        return batch

    def _require_told_of_padding(self, batch: SideBatch, side: Side) -> None:
        """A model that takes a processor's padding for data gives other answers, and boxes that are out of place."""
        mask = batch.form.processing and batch.form.processing.needed_mask
        if mask in batch.inputs and mask not in side.feed.map_sources(batch.inputs).values():
            why = f"the `processor` padded the samples to one size, and no input takes its {mask!r}; set `batch: 1`"
            raise side.explain_misfit(why, batch)

    def _require_taken(self, batch: SideBatch, sides: Sequence[Side], hook: str | None) -> None:
        """Each side takes the inputs that it declares, so a misspelt one would be dropped in silence."""
        declaring = [side for side in sides if side.feed.inputs is not None]
        taken = {source for side in declaring for source in side.feed.map_sources(batch.inputs).values()}
        if not declaring or taken >= batch.inputs.keys():
            return
        taken |= {spec.source or name for side in sides for name, spec in side.feed.stated.items()}
        taken |= {MASK} & batch.inputs.keys() if self.regroups else set()
        supplied = {name for side in declaring for name in side.feed.find_supplied(batch.inputs)}
        unfed = sorted(taken - batch.inputs.keys() - supplied)
        may_be_for_postprocess = hook and any(side.plan.postprocess for side in sides)
        may_be_for_preprocess = not hook and any(side.preprocess for side in self._sides)
        for name in sorted(batch.inputs.keys() - taken - batch.form.optional - self._plan.masks):
            why = f"no side declares {name!r}" + (f"; {suggest(name, unfed)}" if unfed else "")
            if any(name in side.feed.carried for side in declaring):
                why = f"`state` feeds {name!r}, so the data of that name would go unused"
                raise declaring[0].explain_misfit(why, batch)
            looks_misspelt = bool(difflib.get_close_matches(name, unfed))
            if not looks_misspelt and (may_be_for_postprocess or may_be_for_preprocess):
                continue
            if may_be_for_postprocess or (len(declaring) < len(sides) and not looks_misspelt):
                self._job.findings.notice(Notice(why, Code.UNUSED_INPUT))
            else:
                raise declaring[0].explain_misfit(why, batch)


def _complete(info: TensorInfo, other: TensorInfo | None) -> TensorInfo:
    """What one side leaves open, as a Python function does, the other may settle."""
    if other is None or info.dtype is not None:
        return info
    return other if info.shape is None else dataclasses.replace(info, dtype=other.dtype)


def _get_size(batch: SideBatch) -> object:
    return batch.samples.rows if batch.real is None else batch.real.shape
