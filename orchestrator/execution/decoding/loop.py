"""Decodes greedily, a token at a time, on any runtime's `Decoder`."""

from collections.abc import Collection, Sequence

import numpy as np

from orchestrator.common.dtypes import Array, PerSample, Values
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice, note
from orchestrator.common.wording import listing
from orchestrator.datasets.tokens.tokenizer import pad_rows
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.decoding import language_call
from orchestrator.execution.decoding.step_logits import Answer, LogitsWriter
from orchestrator.execution.on_host.decoder_steps import Barred, GrowingTexts, Route, TimedAnswer
from orchestrator.execution.sides.side import Side
from orchestrator.plan.plans import Plan
from orchestrator.records.findings import NanSighting
from orchestrator.runtimes.decoding.decoder import LOGITS, Limits
from orchestrator.tensors.plain.signature import describe_values
from orchestrator.tensors.plain.token_inputs import CACHE_POSITIONS, IDS, KEPT_LOGITS, MASK, POSITIONS, TYPES

MADE_INPUTS = frozenset({IDS, MASK, TYPES, POSITIONS, CACHE_POSITIONS, *KEPT_LOGITS})  # The loop makes these.


class DecodingLoop:
    """It holds one side's decoder, and one batch of texts as they grow."""

    def __init__(self, side: Side, token_limits: Limits, most_new_tokens: int) -> None:
        self._side, self._most_new_tokens = side, most_new_tokens
        side.enter("loading", "load")
        self._limits, self._decoder = token_limits, side.runtime.new_decoder()
        self.vocabulary_size = 0  # It is known once something has been decoded.
        self._uses_cache = self.has_an_untried_cache = side.plan.kv_cache and self._decoder.has_cache
        if not self._decoder.has_cache and side.plan.kv_cache:
            side.warn(note("it has no cache, so every step is computed from the start"))
        elif not self._decoder.has_cache:
            side.warn(Notice("`kv_cache: false` has no effect: the model has no cache", Code.UNUSED_KEY))

    def take_prompts(self, batch: SideBatch) -> None:
        side = self._side
        side.enter("feeding", "data")
        if stated := side.feed.find_stated_cache(batch.inputs):
            raise DataError(f"the case supplies {min(stated)!r}, and `generate` keeps the cache itself")
        self._begin(to_prompts(side.fill(batch)), Barred(), sorted(side.feed.required_data))

    def _begin(self, prompts: SideBatch, barred: Barred, required: Collection[str]) -> None:
        self.prompts = prompts
        language_call.require_within(self._limits, prompts)
        ids, mask = self.prompts.inputs[IDS], self.prompts.inputs[MASK]
        width, self._lengths, context = ids.shape[1], mask.sum(axis=1), self._limits.context
        room = (0, 0), (0, min(self._most_new_tokens, context or self._most_new_tokens))
        ids, mask = np.pad(ids, room), np.pad(mask, room, constant_values=1)
        # A text that has stopped runs on beside the others, and must stay within the context.
        positions = (mask.cumsum(axis=1) - 1).clip(0, context and context - 1)
        self._texts = GrowingTexts(self._decoder, self._uses_cache, required, width, ids, mask, positions, barred)
        if not mask.all():
            self._warn_of_padding()

    def _warn_of_padding(self) -> None:
        feed, advice = self._side.feed, "`batch: 1` needs none"
        if not self._decoder.passes_padding_on:
            if self._limits.counts_tokens and _varies_only_the_batch(self._side.job.plan):  # It would test nothing.
                raise DataError(
                    "the graph uses only its mask's sum, so it is never given padding, and `reference.batch` has "
                    "nothing to test; export it with a whole mask, or remove this case"
                )
            self._side.warn(note("it can't skip padding, so it is given none: prompts of each length run apart"))
        elif not feed.takes_by_name(MASK):
            self._side.warn(Notice(f"it takes no {MASK!r}, so it reads padding as text; {advice}", Code.UNUSED_INPUT))
        elif feed.cache.names and not (feed.takes_by_name(POSITIONS) or self._limits.counts_tokens):
            self._side.warn(note(f"it takes no {POSITIONS!r}, so padding may shift its positions; {advice}"))

    def _compute_logits(self, step: int) -> Array:
        with language_call.suspect_limits(self._limits, self.prompts, step):
            logits = self._texts.compute_logits(step, self._to_inputs)
        if not step:
            language_call.require_in_vocabulary(logits.shape[1], self.prompts)
        return logits

    def _require_room(self, new_tokens: int, going: Array | bool = True) -> None:
        """`going` says which texts haven't stopped."""
        lengths, context = np.where(going, self._lengths, 0), self._limits.context
        if context and lengths.max() + new_tokens > context:
            raise DataError(
                f"{self._describe_prompt(int(lengths.argmax()))} has {lengths.max():,} tokens, and "
                f"with its answer grows longer than the model's context of {context:,}; lower `max_new_tokens`"
            )

    def _see_nan(self, row: int, step: int) -> None:
        findings = self._side.job.findings
        sighting = NanSighting(LOGITS, "decoding", is_the_references=self._side.is_reference)
        if all(each._replace(step="") != sighting for each in findings.nans):
            findings.see_nan(sighting._replace(step=f"step {step:,} of {self._describe_prompt(row)}"))

    def _describe_prompt(self, row: int) -> str:
        return f"the prompt {self.prompts.samples.quote(row)}"

    def _to_inputs(self, made: Values) -> Values:
        return self._side.adapt(self.prompts._replace(inputs=self.prompts.inputs | made))

    def bind_timed_answer(self) -> TimedAnswer:
        """It is made where the model is, so that no step's way there and back is timed."""
        self._require_room(self._most_new_tokens - 1)
        feed, made = self._side.feed, self._texts.slice_data(0, self._texts.width)
        inputs, sources = self._to_inputs(made), feed.map_sources(self.prompts.inputs | made)
        routes = {
            name: Route(sources[name], feed.stated[name].transpose if name in feed.stated else None, value.dtype)
            for name, value in inputs.items()
            if sources[name] in made
        }
        return self._side.host.hold(TimedAnswer, self._texts, self._most_new_tokens, routes, inputs)

    def decode(self, stop: Collection[int], lead: Sequence[Answer] = (), *, keeps_logits: bool) -> list[Answer]:
        """With a `lead`, the texts go on with its tokens, whatever was chosen, and end where it does."""
        answers, going = [Answer() for _ in self._lengths], np.ones(len(self._lengths), bool)
        lead = lead and [*lead, *[lead[-1]] * (len(answers) - len(lead))]  # Filler repeats the last.
        writer = None
        for step in range(self._most_new_tokens):
            self._side.enter("running", "run")
            logits = self._compute_logits(step)
            if not step:
                self.vocabulary_size, room = logits.shape[1], self._texts.ids.shape[1] - self._texts.width
                writer = LogitsWriter(room, logits) if keeps_logits else None
            tokens = self._texts.choose(step, logits)
            for row in np.flatnonzero(going).tolist():
                answers[row].chosen.append(int(tokens[row]))
                if writer:
                    writer.write(row, step, logits[row])
                if not np.isfinite(logits[row, tokens[row]]):  # Any NaN counts as the highest.
                    self._see_nan(row, step)
                if lead:
                    tokens[row] = self._require_known(lead[row].chosen[step], logits)
                going[row] = step + 1 < self._most_new_tokens and tokens[row] not in stop
            if not going.any():
                break
            self._require_room(step + 1, going)
            self._texts.extend(step, tokens)
            self.has_an_untried_cache = False
        if writer:
            writer.hand_to(answers)
        return answers

    def compute_after(self, step: int, token: int | None) -> Array:
        """Return a lone text's logits at a step. Steps come in order, each but the first with the last one's token."""
        self._side.enter("running", "run")
        if token is not None:
            self._require_room(step)
            self._texts.extend(step - 1, np.array(token))
        return np.array(self._compute_logits(step)[0])

    def _require_known(self, token: int, logits: Array) -> int:
        if token >= logits.shape[1]:
            raise DataError(f"the reference chose token {token:,}, beyond this vocabulary of {logits.shape[1]:,}")
        return token


class Continuation:
    """It gives the logits after one prompt and any tokens, and uses the cache for as long as those only grow."""

    def __init__(self, loop: DecodingLoop, prompt: SideBatch) -> None:
        self._loop, self._prompt, self._steps = loop, prompt, 0
        self._last: list[int] | None = None

    def __call__(self, tokens: list[int]) -> Array:
        goes_on = bool(tokens) and tokens[:-1] == self._last
        self._last, self._steps = list(tokens), self._steps + 1 if goes_on else 0
        if not goes_on:
            prompt = to_prompts(self._prompt)
            ids = np.array([prompt.inputs[IDS][0].tolist() + tokens])
            longer = prompt.replace_inputs(prompt.inputs | {IDS: ids, MASK: np.ones_like(ids)})
            self._loop.take_prompts(longer._replace(may_be_filled=True))
        return self._loop.compute_after(self._steps, tokens[-1] if goes_on else None)


def _varies_only_the_batch(plan: Plan) -> bool:
    reference = plan.reference
    return bool(reference and reference.batch and reference.model_copy(update={"batch": None}) == plan.model)


def list_tokens(batch: SideBatch) -> list[list[int]]:
    """Return the tokens of each text, without its padding."""
    ids, real = batch.inputs.get(IDS), batch.real
    rows = list(batch.inputs[IDS]) if isinstance(ids, PerSample) or getattr(ids, "ndim", 0) == 2 else []
    if not rows or any(row.ndim != 1 or row.dtype.kind not in "iu" for row in rows):
        raise DataError(
            f"`generate` needs prompts as {IDS!r}, whole numbers of the shape [texts, tokens], and the data has "
            f"{listing(describe_values(batch.inputs))}"
        )
    if real is None and MASK in batch.inputs:
        raise DataError(f"`generate` needs {MASK!r} in the shape of {IDS!r}")
    mask = batch.inputs.get(MASK)
    if mask is not None and mask.dtype.kind in "iub" and not mask.any():  # Only floats would be an additive mask.
        return [[] for _ in rows]
    return [(row if real is None else row[real[i]]).tolist() for i, row in enumerate(rows)]


def to_prompts(batch: SideBatch) -> SideBatch:
    """Pad the texts on the left, so that every answer starts in the same column."""
    tokens = list_tokens(batch)
    if [] in tokens:
        prompt = batch.samples.quote(tokens.index([]))
        raise DataError(f"the prompt {prompt} has no tokens, so there is nothing to continue")
    others = {name: value for name, value in batch.inputs.items() if name not in (IDS, MASK, TYPES)}
    for name, value in others.items():
        if name == POSITIONS or getattr(value, "shape", ())[:2] == getattr(batch.inputs[IDS], "shape", None):
            raise DataError(f"{name!r} has a value for each token, and `generate` can't supply those of new tokens")
    pad = batch.form.padding.values.get(IDS, 0) if batch.form.padding else 0
    ids, mask = pad_rows(tokens, pad, on_left=True), pad_rows([[1] * len(each) for each in tokens], 0, on_left=True)
    form = batch.form._replace(adaptable=batch.form.adaptable | MADE_INPUTS)
    return batch._replace(inputs={IDS: ids, MASK: mask} | others, form=form, real=mask != 0, mask_name=MASK)
