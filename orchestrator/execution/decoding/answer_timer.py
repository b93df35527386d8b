"""Times whole answers under `generate`, each in two phases: to its first token, and from there to its end."""

from typing import cast

import numpy as np

from orchestrator.common.errors import DataError
from orchestrator.execution.answering.answerer import Answerer
from orchestrator.execution.answering.one_call import CallTimer
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.decoding.language_call import suspect_limits
from orchestrator.execution.decoding.loop import DecodingLoop, list_tokens, to_prompts
from orchestrator.execution.on_host.decoder_steps import TimedAnswer
from orchestrator.execution.on_host.timing import Call, pick_percentile
from orchestrator.runtimes.decoding.decoder import Limits
from orchestrator.tensors.plain.token_inputs import IDS, MASK


class AnswerTimer(CallTimer):
    default_iterations, has_one_path = 20, True

    def __init__(self, answerer: Answerer, limits: Limits, tokens: int) -> None:
        super().__init__(answerer)
        self._limits, self._tokens = limits, tokens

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
        with suspect_limits(self._limits, to_prompts(batch), self._tokens - 1):
            return answer() / 1e6, False

    def bind(self, batch: SideBatch, *, restore: bool) -> Call:
        (loop := DecodingLoop(self._side, self._limits, self._tokens)).take_prompts(batch)
        answer = loop.bind_timed_answer()
        self._side.job.enter("benchmarking", "run", "model")
        return answer

    def take_phases(self, calls: list[Call], warmup: int) -> list[tuple[float, ...]]:
        answers = cast("list[TimedAnswer]", calls)
        return [each for answer in answers for each in self._side.host.call(TimedAnswer.take_seconds, answer)[warmup:]]

    def sum_up_phases(self, phases: list[tuple[float, ...]], throughput: float, percentile: float) -> dict[str, float]:
        (first, rest), tokens = np.sort(1000 * np.array(phases).T), self._tokens
        figures = {"ttft_ms": pick_percentile(first, percentile), "tokens_per_second": throughput * tokens}
        return figures | ({"tpot_ms": pick_percentile(rest, percentile) / (tokens - 1)} if tokens > 1 else {})
