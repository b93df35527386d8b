"""`generate`: each side's own answers, and both sides' logits along the reference's."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from orchestrator.checks.generation import TEXT, TOKENS
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, PerSample, Values
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice, note
from orchestrator.datasets.base import DataBatch
from orchestrator.execution.batches import hooks
from orchestrator.execution.decoding.loop import Answer, DecodingLoop
from orchestrator.execution.decoding.passages import TokenPassages
from orchestrator.execution.decoding.prompts import tokens_of
from orchestrator.execution.job import Job
from orchestrator.execution.sides.side import Side
from orchestrator.plan.keys import GenerateSpec
from orchestrator.runtimes.decoding.decoder import LOGITS
from orchestrator.tensors.plain.signature import UNKNOWN
from orchestrator.tensors.sources import Unread

_NO_TOKEN = -1  # Fills a stored answer up to `max_new_tokens`.


class Generated(NamedTuple):
    own: Values
    theirs: Values | None
    passages: TokenPassages


class Generating:
    def __init__(self, job: Job, spec: GenerateSpec) -> None:
        self._job, self._spec = job, spec
        self._stop: frozenset[int] | None = None
        self._most_steps = 0  # In any answer so far…
        self._said_anything = False  # …and whether any had a token before its stop.
        self._loops: dict[Side, DecodingLoop] = {}
        self._last_group: tuple[Side, DataBatch, list[Answer]] | None = None

    def outputs(self, side: Side, reference: Side | None, batch: DataBatch) -> Generated:
        if self._stop is None:
            self._stop = self._stop_ids(batch)
        if reference is None:
            lead = led = own = self._answers(side, batch)
        else:
            lead = self._answers(reference, batch)
            led = own = self._answers(side, batch, lead)
            if any(a.chosen != b.chosen for a, b in zip(led, lead, strict=True)):  # Otherwise it was its own answer.
                own = self._answers(side, batch, keeps_logits=False)
        if side.given_outputs:  # A timed answer runs on past its stop, and has rows of filler.
            own = [Answer(self._up_to_its_stop(row)) for row in side.given_outputs[TOKENS][: len(own)].tolist()]
        self._require_stop_in_reach(lead[0].logits[0].size)
        self._most_steps = max(self._most_steps, *(len(answer.chosen) for answer in lead))
        self._said_anything |= any(answer.chosen[0] not in self._stop for answer in lead)
        outputs = self._as_outputs(side, batch, own, led)
        theirs = self._as_outputs(reference, batch, lead, lead) if reference else None
        return Generated(outputs, theirs, TokenPassages.of_answers(tokens_of(batch), [x.chosen for x in lead], batch))

    def _up_to_its_stop(self, tokens: list[int]) -> list[int]:
        return list(itertools.takewhile(lambda token: token not in (self._stop or ()), tokens))

    def doubts(self) -> Iterator[Notice]:
        """After the last batch."""
        if self._most_steps and not self._said_anything and self._job.plan.expected is None:
            yield Notice("every answer stops at once; the prompts may need the model's chat markup", Code.EMPTY_OUTPUT)
        elif self._most_steps == 1 and not all(side.kv_cache for side in self._job.plan.sides):
            yield Notice("`kv_cache` has no effect: no answer has a second step, which would use it", Code.UNUSED_KEY)

    def forget(self, side: Side) -> None:
        """So that its model can be unloaded."""
        self._loops.pop(side, None)

    def _answers(
        self, side: Side, batch: DataBatch, lead: Sequence[Answer] = (), *, keeps_logits: bool = True
    ) -> list[Answer]:
        own = batch.for_reference if side.is_reference else None
        if isinstance(own, list) and not lead:
            return [self._answers_of_group(side, group)[row] for group, row, _ in own]
        prompts = own if isinstance(own, DataBatch) else batch
        if side not in self._loops:
            self._loops[side] = DecodingLoop(side, self._spec.max_new_tokens)
        loop = self._loops[side]
        loop.take(prompts)
        rows = len(tokens_of(prompts))
        if lead and len(lead) != rows:
            raise DataError(f"the sides have {rows} and {len(lead)} prompts for one batch; see their `preprocess`")
        return loop.answers(self._stop or (), lead, keeps_logits=keeps_logits)[:rows]

    def _answers_of_group(self, side: Side, group: DataBatch) -> list[Answer]:
        if not (self._last_group and self._last_group[0] is side and self._last_group[1] is group):
            self._last_group = side, group, self._answers(side, group)
        return self._last_group[2]

    def _as_outputs(self, side: Side, batch: DataBatch, own: list[Answer], led: list[Answer]) -> Values:
        said = [[token for token in answer.chosen if token not in (self._stop or ())] for answer in own]
        outputs: Values = {TOKENS: PerSample(np.array(tokens, np.int64) for tokens in said)}
        if batch.vocabulary:
            outputs[TEXT] = np.array(list(map(batch.vocabulary.text, said)), dtypes.TEXT)
        first = led[0].logits[0]
        logits = outputs[LOGITS] = np.zeros((len(led), max(len(x.logits) for x in led), first.size), first.dtype)
        for rows, answer in zip(logits, led, strict=True):
            np.stack(answer.logits, out=rows[: len(answer.logits)])
        fed = batch.for_reference if side.is_reference and isinstance(batch.for_reference, DataBatch) else batch
        return hooks.postprocess(self._job, side.plan.postprocess, outputs, fed, side.role)

    def _stop_ids(self, batch: DataBatch) -> frozenset[int]:
        self._job.enter("reading data", "data")
        vocabulary, stop, source = batch.vocabulary, self._spec.stop, "`stop`"
        if stop is None:
            end = vocabulary.end_token(self._job.fetch_if_there) if vocabulary else None
            if end is None:
                self._job.findings.notice(note("no `stop` token is known, so every answer has `max_new_tokens`"))
            stop, source = [] if end is None else [end], "the `eos_token` in tokenizer_config.json"
        ids = set()
        for token in stop:
            found = token if isinstance(token, int) else None
            if isinstance(token, str) and vocabulary:
                found = vocabulary.id_of(token)
            if found is None:
                why = "is not one token of the tokenizer" if vocabulary else "needs a `tokenizer`; give its id"
                raise DataError(f"{source}: {token!r} {why}")
            ids.add(found)
        return frozenset(ids)

    def _require_stop_in_reach(self, vocabulary: int) -> None:
        if (highest := max(self._stop or (), default=0)) >= vocabulary:
            text = f"the `stop` token {highest:,} has no effect: the model's vocabulary has {vocabulary:,}"
            self._job.findings.notice(Notice(text, Code.UNUSED_KEY))


def as_stored(outputs: Values, spec: GenerateSpec) -> Values:
    """For `record`, whose files hold tensors. Logits along one answer say nothing of another, and are left out."""
    stored = {name: value for name, value in outputs.items() if name != LOGITS}
    if isinstance(answers := stored.get(TOKENS), list):
        table = stored[TOKENS] = np.full((len(answers), max(spec.max_new_tokens, *map(len, answers))), _NO_TOKEN)
        for row, tokens in zip(table, answers, strict=True):
            row[: len(tokens)] = tokens
    return stored


def with_answers_read(stored: Values, other: Values) -> Values:
    """Stored or typed `tokens` as the other side has them: a list, with no filling."""
    if not (isinstance(unread := stored.get(TOKENS), Unread) and isinstance(other.get(TOKENS), list)):
        return stored
    rows: Any = unread.read(UNKNOWN)
    if dtypes.count_items(rows) is None or any(np.ndim(row) != 1 for row in rows):
        raise DataError(f"{unread.source.label} must hold a list of token ids for each prompt")
    answers: list[Array] = [dtypes.convert(np.asarray(row), np.dtype(np.int64)) for row in rows]
    return stored | {TOKENS: PerSample(row[row != _NO_TOKEN] for row in answers)}
