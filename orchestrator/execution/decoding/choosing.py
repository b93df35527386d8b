"""Under `format: choices`, a decoder's answer to a question is the log-likelihood of each choice."""

from collections.abc import Iterator

import numpy as np

from orchestrator.checks.metrics.rankings.candidates import SCORES
from orchestrator.checks.numerics.scores import ScoreReader, take_scores
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice, doubt
from orchestrator.common.wording import format_shape, listing
from orchestrator.execution.answering.answerer import Answerer, Answers, Timer
from orchestrator.execution.answering.one_call import CallTimer
from orchestrator.execution.batches import hooks, regrouping
from orchestrator.execution.batches.side_batch import CaseBatch, SideBatch
from orchestrator.execution.decoding.language_call import LanguageCall, require_in_vocabulary
from orchestrator.execution.outputs.gathering import read_by_sample
from orchestrator.execution.sides.side import Side
from orchestrator.runtimes.decoding.decoder import LOGITS
from orchestrator.tensors.plain.signature import describe_values


class Choosing(LanguageCall):
    """A call takes `batch` choices, whichever questions they belong to."""

    has_later_steps = True

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        assert side.job.plan.dataset is not None
        self._rows_a_call, self._scores = side.plan.batch or side.job.plan.dataset.batch, ScoreReader(None)
        self._were_flat: set[bool] = set()

    def answer(self, batch: CaseBatch, reference: Answerer | None = None, *, timed: Values | None = None) -> Answers:
        side, choices = self.side, batch.samples.choices
        assert choices is not None
        likelihoods = read_by_sample(super().answer(batch, timed=timed).own)[SCORES]
        outputs = {SCORES: choices.score_questions(likelihoods)}
        fed = batch.get_undivided(side.is_reference)._replace(samples=batch.samples)
        answers = Answers(hooks.postprocess(side.job, side.plan.postprocess, outputs, fed, side.role))
        return answers.beside(reference.answer(batch)) if reference else answers

    def build_inputs(self, batch: SideBatch) -> Values:
        return super().build_inputs(self.split_into_calls(batch)[0])

    def build_timer(self) -> Timer:
        return _FirstCallTimer(self)

    def find_doubts(self) -> Iterator[Notice]:
        """Such scores still differ with the choices' lengths, so no control sees that."""
        if self._were_flat == {True}:
            yield doubt(
                f"the {self.side.role}'s logits are the same for every token of its vocabulary", Code.ZEROS_PASS
            )

    def split_into_calls(self, batch: SideBatch) -> list[SideBatch]:
        if batch.rows <= self._rows_a_call:
            return [batch._replace(may_be_filled=True)]
        rows, size, length = regrouping.split_rows(batch), self._rows_a_call, self.side.feed.fixed_length
        calls = (regrouping.join_rows(rows[at : at + size], length) for at in range(0, len(rows), size))
        return [call._replace(may_be_filled=True) for call in calls]

    def _answer_batch(self, batch: SideBatch, timed: Values | None = None) -> Values:
        parts: list[Array] = []
        for call in self.split_into_calls(batch):
            parts.append(super()._answer_batch(call, None if parts else timed)[SCORES])
        return {SCORES: np.concatenate(parts)}

    def _reduce(self, outputs: Values, batch: SideBatch) -> Values:
        self.side.enter("scoring the choices of", "data")
        outputs, ids, counts = read_by_sample(outputs), batch.ids, batch.samples.scored_tokens or ()
        logits = outputs.get(LOGITS, next(iter(outputs.values())) if len(outputs) == 1 else None)
        if ids is None or batch.real is None or len(counts) != len(ids) or (batch.real.sum(axis=1) <= counts).any():
            raise DataError("`preprocess` must leave each choice its whole row of 'input_ids' and of 'attention_mask'")
        if not isinstance(logits, np.ndarray) or logits.shape[:-1] != ids.shape or logits.dtype == dtypes.TEXT:
            wanted = f"{LOGITS!r} for each of the {format_shape(ids.shape)} tokens"
            raise DataError(f"`choices` needs {wanted}, and the outputs are {listing(describe_values(outputs))}")
        require_in_vocabulary(logits.shape[-1], batch)
        self.side.job.look_for_nan_by_token(outputs, batch.real, "before choices", self.side.is_reference)
        likelihoods = []
        for row, count in enumerate(counts):
            places = np.flatnonzero(batch.real[row])
            likelihoods.append(self._sum_up(logits[row, places[-count - 1 : -1]], ids[row, places[-count:]]))
        return {SCORES: np.array(likelihoods)}

    def _sum_up(self, scores: Array, tokens: Array) -> float:
        from scipy.special import log_softmax

        logits = dtypes.widen(self._scores.read_logits(scores, may_lack_classes=False)).astype(np.float64)
        self._were_flat.add(bool((logits == logits[:, :1]).all()))
        with np.errstate(invalid="ignore"):
            return float(take_scores(log_softmax(logits, axis=1), tokens).sum())

    def _postprocess(self, outputs: Values, batch: SideBatch) -> Values:
        """The hook waits until each question has all its scores."""
        return outputs


class _FirstCallTimer(CallTimer):
    def __init__(self, answerer: Choosing) -> None:
        super().__init__(answerer)
        self._split = answerer.split_into_calls

    def reshape(self, batch: SideBatch, shapes: dict[str, list[int]]) -> SideBatch:
        return super().reshape(self._split(batch)[0], shapes)
