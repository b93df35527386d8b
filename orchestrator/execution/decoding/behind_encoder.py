"""An encoder-decoder answers with the usual loop. Its data goes to the encoder, and each answer follows `start`."""

import dataclasses
import functools
from collections.abc import Collection, Sequence

import numpy as np

from orchestrator.common.dtypes import Array, PerSample, Values
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice, doubt
from orchestrator.common.part_names import ENCODER
from orchestrator.datasets.batches import Padding
from orchestrator.datasets.tokens.vocabulary import Vocabulary
from orchestrator.execution.answering.answerer import Phases, Timer
from orchestrator.execution.batches import regrouping, token_mask
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.decoding.answer_rules import AnswerRules
from orchestrator.execution.decoding.answerer import AnswerTimer, Decoding
from orchestrator.execution.decoding.language_call import advising, require_within, suspect_limits
from orchestrator.execution.decoding.loop import DecodingLoop, list_tokens, to_prompts
from orchestrator.execution.decoding.own_settings import doubt_own_settings
from orchestrator.execution.decoding.step_logits import Answer
from orchestrator.execution.on_host.decoder_steps import Barred, TimedAnswer, TimedEncodedAnswer
from orchestrator.execution.on_host.timing import pick_percentile
from orchestrator.execution.outputs.passages import TokenPassages
from orchestrator.execution.sides.export_settings import find_limits_of_parts
from orchestrator.execution.sides.side import Side
from orchestrator.runtimes.decoding.cache_ports import AFTER_AN_ENCODER
from orchestrator.runtimes.decoding.decoder import Limits
from orchestrator.runtimes.decoding.part_graph import STATES_MASK
from orchestrator.tensors.plain.token_inputs import IDS, MASK


class DecodingBehindEncoder(Decoding):
    nothing_said = Notice("every answer stops at once; see `start` and `stop` in `generate`", Code.EMPTY_OUTPUT)

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self._rules: AnswerRules | None = None

    def _require_a_decoder(self) -> None:
        """Its parts were held against each other as they were loaded."""

    @functools.cached_property
    def limits_of_parts(self) -> tuple[Limits, Limits]:
        return find_limits_of_parts(self._job, self.side.loaded)

    @functools.cached_property
    def limits(self) -> Limits:
        return self.limits_of_parts[1]

    def _read_rules(self, batch: SideBatch) -> AnswerRules:
        if self._rules is None:
            self._job.enter("reading the configs", "data")
            self._rules = AnswerRules(self._job, batch.form.vocabulary)
            self._start = self._rules.find_start()
            self._job.findings.notice(*doubt_own_settings(self._job, self._rules, self.side.role))
        return self._rules

    def find_vocabulary(self, batch: SideBatch) -> Vocabulary | None:
        return self._read_rules(batch).vocabulary

    def find_barred(self, batch: SideBatch) -> Barred:
        return self._read_rules(batch).barred

    def _build_passages(self, batch: SideBatch, answers: list[list[int]]) -> TokenPassages:
        plain = super()._build_passages(batch, answers)
        return dataclasses.replace(plain, barred=self.find_barred(batch), sources=batch.samples.names or ())

    def _find_end_ids(self, batch: SideBatch) -> frozenset[int]:
        return self._read_rules(batch).end_ids

    def make_prompts(self, batch: SideBatch) -> SideBatch:
        form = batch.form._replace(vocabulary=self.find_vocabulary(batch), padding=None)
        if (size := self.limits.vocabulary) and max(self._start) >= size:
            advice = "see `start`, and that all parts are from the tokenizer's checkpoint"
            raise DataError(
                f"`start` has the id {max(self._start):,}, beyond the decoder's vocabulary of {size:,}; {advice}"
            )
        ids = np.tile(self._start, (batch.rows, 1))
        return SideBatch({IDS: ids, MASK: np.ones_like(ids)}, batch.samples, form, np.ones(ids.shape, bool))

    def feed_encoder(self, batch: SideBatch) -> tuple[Values, Array | None]:
        """Return the encoder's inputs, and the mask of its padding if the data has one."""
        side = self.side
        side.enter("feeding", "data")
        if stated := [name for name in batch.inputs if name.startswith("decoder_") or name == "labels"]:
            raise DataError(f"the case supplies {stated[0]!r}, and `generate` feeds the decoder itself; see `start`")
        if batch.real is None:
            batch = _supply_mask(batch)
        if IDS in batch.inputs:
            batch = _pad_on_right(batch)
            require_within(self.limits_of_parts[0], batch)
            if batch.real is not None and not batch.real.all():
                self._warn_of_padding(batch.mask_name)
        return side.feed_call(batch), None if batch.real is None else batch.real.astype(np.int64)

    def _warn_of_padding(self, mask: str) -> None:
        for name, part in self.side.loaded.parts.items():
            names = {info.name for info in part.runtime.signature or ()}
            if not (self.side.feed.takes_by_name(mask) if name == ENCODER else names & {STATES_MASK, MASK}):
                text = f"its `{name}` takes no mask, so it reads padding as text; `batch: 1` needs none"
                self.side.warn(doubt(text, Code.UNUSED_INPUT))

    def build_inputs(self, batch: SideBatch) -> Values:
        batch = self.side.fill(batch)
        return self.feed_encoder(batch)[0] | {AFTER_AN_ENCODER: self.make_prompts(batch).inputs[IDS]}

    def make_loop(self) -> DecodingLoop:
        return _LoopBehindEncoder(self)

    def build_timer(self) -> Timer:
        return _EncodedAnswerTimer(self, self.most_tokens)


def _supply_mask(batch: SideBatch) -> SideBatch:
    """The decoder must be told of the encoder's padding, whatever the data calls its mask."""
    if name := token_mask.find_unnamed_mask(batch.inputs):
        return batch._replace(mask_name=name).replace_inputs(batch.inputs)
    if likely := [name for name in token_mask.list_likely_masks(batch.inputs) if name not in (IDS, MASK)]:
        advice = f"give the data an {MASK!r} of 1 and 0, as [samples, tokens], and `feed` it to the encoder"
        raise DataError(f"{likely[0]!r} seems to mark padding, which the decoder must know of; {advice}")
    if batch.ids is None or MASK in batch.inputs:
        return batch
    form = batch.form._replace(adaptable=batch.form.adaptable | {MASK})
    return batch._replace(form=form).replace_inputs(batch.inputs | {MASK: np.ones_like(batch.ids)})


def _pad_on_right(batch: SideBatch) -> SideBatch:
    """Many encoders count positions from the first column, whatever the mask says."""
    if [] in (tokens := list_tokens(batch)):
        raise DataError(f"the text {batch.samples.quote(tokens.index([]))} has no tokens for the encoder to read")
    if isinstance(batch.inputs[IDS], PerSample):
        batch = to_prompts(batch)
    if batch.real is None or batch.real[:, 0].all():
        return batch
    padding = (batch.form.padding or Padding({}))._replace(on_left=False)
    rows = regrouping.split_rows(batch._replace(form=batch.form._replace(padding=padding)))
    return regrouping.join_rows(rows, batch.real.shape[1])


class _LoopBehindEncoder(DecodingLoop):
    def __init__(self, answerer: DecodingBehindEncoder) -> None:
        super().__init__(answerer.side, answerer.limits, answerer.most_tokens)
        self._answerer = answerer
        self._led_on: SideBatch | None = None  # Its own answer to this batch may follow, from the same states.

    def take_prompts(self, batch: SideBatch) -> None:
        self._batch, filled = batch, self._side.fill(batch)
        self._source = self._answerer.feed_encoder(filled)
        self._begin(self._answerer.make_prompts(filled), self._answerer.find_barred(batch), ())

    def _to_inputs(self, made: Values) -> Values:
        return made

    def _describe_prompt(self, row: int) -> str:
        return "`start`"

    def bind_timed_answer(self) -> TimedAnswer:
        self._require_room(self._most_new_tokens - 1)
        return self._side.host.hold(TimedEncodedAnswer, self._texts, self._most_new_tokens, *self._source)

    def decode(self, stop: Collection[int], lead: Sequence[Answer] = (), *, keeps_logits: bool) -> list[Answer]:
        if lead or self._led_on is not self._batch:
            self._side.enter("running the encoder of", "run")
            is_unprepared = getattr(self._side.job.plan.dataset, "processor", "") is None
            advice = "The dataset has no `processor`, which most such models need" if is_unprepared else None
            with advising(lambda: advice), suspect_limits(self._answerer.limits_of_parts[0], self._batch):
                self._decoder.encode(*self._source)
        self._led_on = self._batch if lead else None
        return super().decode(stop, lead, keeps_logits=keeps_logits)


class _EncodedAnswerTimer(AnswerTimer):
    """A third phase is the encoder's share of the first."""

    def sum_up_phases(self, phases: list[Phases], throughput: float, percentile: float) -> dict[str, float]:
        encoder_ms = pick_percentile(np.sort([1000 * each[2] for each in phases]), percentile)
        return super().sum_up_phases([each[:2] for each in phases], throughput, percentile) | {"encoder_ms": encoder_ms}
