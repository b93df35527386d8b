"""`generate` gives each side's own answers, and both sides' logits along the reference's."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np

from orchestrator.checks.generation import LOGITS, TEXT, TOKENS
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, PerSample, Values
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice, note
from orchestrator.datasets.tokens.vocabulary import Vocabulary
from orchestrator.execution.answering.answerer import Answerer, Answers, Phases, Timer
from orchestrator.execution.answering.one_call import CallTimer
from orchestrator.execution.batches.side_batch import CaseBatch, SideBatch
from orchestrator.execution.decoding.language_call import LanguageCall, suspect_limits
from orchestrator.execution.decoding.loop import Continuation, DecodingLoop, list_tokens, to_prompts
from orchestrator.execution.decoding.stated_tokens import find_stated_stop_ids
from orchestrator.execution.decoding.step_logits import Answer, are_logits_read, repeat_last_step, stack_logits
from orchestrator.execution.on_host.decoder_steps import TimedAnswer
from orchestrator.execution.on_host.timing import Call, pick_percentile
from orchestrator.execution.outputs.axes import Sighting, find_token_axes
from orchestrator.execution.outputs.passages import TokenPassages
from orchestrator.execution.sides.side import Side
from orchestrator.tensors.plain.token_inputs import IDS, MASK

NOTHING_SAID = Notice("every answer stops at once; a chat model needs `chat: true` in `dataset`", Code.EMPTY_OUTPUT)


class Decoding(LanguageCall):
    has_later_steps, nothing_said = True, NOTHING_SAID

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        assert side.job.plan.generate
        self._job, self._spec = side.job, side.job.plan.generate
        self.most_tokens = self._spec.max_new_tokens
        self._loop: DecodingLoop | None = None
        self.stop: frozenset[int] = frozenset()
        self._by_step: frozenset[str] | None = None
        # These describe the answers that it has led with.
        self._most_steps = 0
        self._said_anything = False  # One had a token before its stop.

    def answer(self, batch: CaseBatch, reference: Answerer | None = None, *, timed: Values | None = None) -> Answers:
        """The model is first led along the reference's answer, and decodes again only if it would choose otherwise."""
        if not isinstance(reference, Decoding | None):  # A server can't lead.
            return self.answer(batch, timed=timed).beside(reference.answer(batch))
        keeps_logits = self.side.role == "variant" or are_logits_read(self._job, batch)
        if reference is None:
            lead = led = own = self.lead(batch, keeps_logits=keeps_logits)
        else:
            lead = reference.lead(batch, keeps_logits=keeps_logits)
            led = own = self._decode(batch, lead, keeps_logits=keeps_logits)
            if any(a.chosen != b.chosen for a, b in zip(led, lead, strict=True)):
                own = self._decode(batch, keeps_logits=False)
        if timed:  # A timed answer runs on past its stop, and has rows of filler.
            rows = timed[TOKENS][: len(own)].tolist()
            own = [Answer(list(itertools.takewhile(lambda token: token not in self.stop, row))) for row in rows]
        views, fed = self._build_views(batch, own, led), self._get_fed(batch)
        outputs = self._postprocess(views, fed)
        if self._by_step is None:
            self._by_step = self._find_outputs_by_step(views, outputs, fed)
        theirs = None
        if reference:
            theirs = reference._postprocess(reference._build_views(batch, lead, lead), reference._get_fed(batch))
        passages = self._build_passages(batch.for_model, [each.chosen for each in lead])
        return Answers(outputs, theirs, passages, self._by_step)

    def make_prompts(self, batch: SideBatch) -> SideBatch:
        """Return the tokens that the answers follow."""
        return batch

    def find_vocabulary(self, batch: SideBatch) -> Vocabulary | None:
        return batch.form.vocabulary

    def _build_passages(self, batch: SideBatch, answers: list[list[int]]) -> TokenPassages:
        return TokenPassages.of_answers(list_tokens(self.make_prompts(batch)), answers, self.find_vocabulary(batch))

    def _find_end_ids(self, batch: SideBatch) -> frozenset[int]:
        return batch.form.vocabulary.end_ids if batch.form.vocabulary else frozenset()

    def build_inputs(self, batch: SideBatch) -> Values:
        return super().build_inputs(to_prompts(batch))

    def make_loop(self) -> DecodingLoop:
        return DecodingLoop(self.side, self.limits, self.most_tokens)

    def build_timer(self) -> Timer:
        return AnswerTimer(self, self.most_tokens)

    def find_doubts(self) -> Iterator[Notice]:
        is_an_export = self.side.loaded.parts or self.side.feed.cache.names
        if self._most_steps and not self._said_anything and self._job.plan.expected is None:
            yield self.nothing_said
        elif self._most_steps == 1 and not all(side.kv_cache for side in self._job.plan.sides):
            yield Notice("`kv_cache` has no effect: no answer has a second step, which would use it", Code.UNUSED_KEY)
        elif is_an_export and not self.side.is_reference and self._loop and self._loop.has_an_untried_cache:
            text = "no answer has a second step, so the decoder's cache never ran; raise `max_new_tokens`"
            yield Notice(text, Code.UNCOVERED_OUTPUT)

    def put_in_words(self, batch: CaseBatch, answers: list[Answer]) -> Values:
        """Return the outputs for answers that it has led with, without their logits."""
        return self._postprocess(self._spell(batch, answers), self._get_fed(batch))

    def drop_stops(self, answers: Sequence[Answer]) -> list[list[int]]:
        return [[token for token in answer.chosen if token not in self.stop] for answer in answers]

    def open_continuation(self, batch: CaseBatch, row: int) -> Callable[[list[int]], Array]:
        """Return a function that gives the logits after one prompt and any tokens. It must have led before."""
        assert self._loop is not None
        return Continuation(self._loop, self._get_fed(batch).take_rows(np.array([row])))

    def lead(self, batch: CaseBatch, *, keeps_logits: bool) -> list[Answer]:
        """Give its own answers."""
        answers = self._decode(batch, keeps_logits=keeps_logits)
        assert self._loop is not None
        if (highest := max(self.stop, default=0)) >= (vocabulary := self._loop.vocabulary_size):
            text = f"the `stop` token {highest:,} has no effect: the model's vocabulary has {vocabulary:,}"
            self._job.findings.notice(Notice(text, Code.UNUSED_KEY))
        self._most_steps = max(self._most_steps, *(len(answer.chosen) for answer in answers))
        self._said_anything |= any(answer.chosen[0] not in self.stop for answer in answers)
        return answers

    def _get_fed(self, batch: CaseBatch) -> SideBatch:
        return batch.get_undivided(self.side.is_reference)

    def _decode(self, batch: CaseBatch, lead: Sequence[Answer] = (), *, keeps_logits: bool) -> list[Answer]:
        decode = functools.partial(self._decode_prompts, lead=lead, keeps_logits=keeps_logits)
        if self.side.is_reference and not isinstance(batch.for_reference, SideBatch) and not lead:
            return [self._answer_once(group, decode)[row] for group, row in batch.for_reference]
        return decode(self._get_fed(batch))

    def _decode_prompts(self, batch: SideBatch, lead: Sequence[Answer], *, keeps_logits: bool) -> list[Answer]:
        if self._loop is None:
            self.stop = self._find_stop_ids(batch)
            self._loop = self.make_loop()
        self._loop.take_prompts(batch)
        self._tokenizers.compare_texts(batch)
        rows = len(list_tokens(self.make_prompts(batch)))
        if lead and len(lead) != rows:
            raise DataError(f"the sides have {rows} and {len(lead)} prompts for one batch; see their `preprocess`")
        answers = self._loop.decode(self.stop, lead, keeps_logits=keeps_logits)[:rows]
        self._tokenizers.compare_ends([answer.chosen[-1] for answer in lead or answers])
        return answers

    def _spell(self, batch: CaseBatch, own: list[Answer]) -> Values:
        said = self.drop_stops(own)
        views: Values = {TOKENS: PerSample(np.array(tokens, np.int64) for tokens in said)}
        if vocabulary := self.find_vocabulary(batch.for_model):
            views[TEXT] = np.array(list(map(vocabulary.text, said)), dtypes.TEXT)
        return views

    def _build_views(self, batch: CaseBatch, own: list[Answer], led: list[Answer]) -> Values:
        return self._spell(batch, own) | ({} if led[0].table is None else {LOGITS: stack_logits(led)})

    def _find_outputs_by_step(self, views: Values, outputs: Values, batch: SideBatch) -> frozenset[str]:
        """Give `postprocess` logits with one more step, and see which of its outputs follow."""
        if LOGITS not in views:
            return frozenset()
        rows, steps = views[LOGITS].shape[:2]
        shapes = {name: x.shape for name, x in outputs.items() if getattr(x, "shape", ())[:2] == (rows, steps)}
        if self.side.plan.postprocess:
            with self._job.setting_findings_aside(), contextlib.suppress(Exception):
                longer = self._postprocess(views | {LOGITS: repeat_last_step(views[LOGITS])}, batch)
                first = {name: Sighting(shape, rows, steps) for name, shape in shapes.items()}
                second = {name: Sighting(longer[name].shape, rows, steps + 1) for name in shapes}
                return frozenset(name for name in shapes if find_token_axes([first[name], second[name]]) == (1,))
        return frozenset(shapes.keys() & {LOGITS})

    def _find_stop_ids(self, batch: SideBatch) -> frozenset[int]:
        self._job.enter("reading data", "data")
        if (stated := find_stated_stop_ids(self._spec, self.find_vocabulary(batch))) is not None:
            return stated
        if not (ends := self._find_end_ids(batch)):
            self._job.findings.notice(note("no `stop` token is known, so every answer has `max_new_tokens`"))
        return ends


class AnswerTimer(CallTimer):
    """It times whole answers, each in two phases: to its first token, and from there to its end."""

    default_iterations, has_one_path = 20, True

    def __init__(self, answerer: Decoding, tokens: int) -> None:
        super().__init__(answerer)
        self._limits, self._make_loop, self._tokens = answerer.limits, answerer.make_loop, tokens
        self._make_prompts = answerer.make_prompts

    def reshape(self, batch: SideBatch, shapes: dict[str, list[int]]) -> SideBatch:
        """Repeat or cut each prompt without its padding, which would be stripped and so shorten what is timed."""
        tiled = super().reshape(batch, shapes)
        if IDS not in shapes:
            return tiled
        if len(shapes[IDS]) != 2:
            raise DataError(f"`shapes` must give {IDS!r} as [prompts, tokens]")
        (rows, length), tokens = shapes[IDS], list_tokens(to_prompts(batch))
        ids = np.array([np.resize(tokens[row % len(tokens)], length) for row in range(rows)])
        return tiled.replace_inputs(tiled.inputs | {IDS: ids, MASK: np.ones_like(ids)})

    def time_first_call(self, batch: SideBatch) -> tuple[float, bool]:
        answer = self.bind(batch, restore=False)
        with suspect_limits(self._limits, to_prompts(self._make_prompts(batch)), self._tokens - 1):
            return answer() / 1e6, False

    def bind(self, batch: SideBatch, *, restore: bool) -> Call:
        loop = self._make_loop()
        loop.take_prompts(batch)
        answer = loop.bind_timed_answer()
        self._side.job.enter("benchmarking", "run", "model")
        return answer

    def take_phases(self, calls: list[Call], warmup: int) -> list[Phases]:
        answers = cast("list[TimedAnswer]", calls)
        return [each for answer in answers for each in self._side.host.call(TimedAnswer.take_seconds, answer)[warmup:]]

    def sum_up_phases(self, phases: list[Phases], throughput: float, percentile: float) -> dict[str, float]:
        (first, rest), tokens = np.sort(1000 * np.array(phases).T), self._tokens
        figures = {"ttft_ms": pick_percentile(first, percentile), "tokens_per_second": throughput * tokens}
        return figures | ({"tpot_ms": pick_percentile(rest, percentile) / (tokens - 1)} if tokens > 1 else {})
