"""Find where in their texts a language model's rows differ most, and the mean at each position."""

import numpy as np

from orchestrator.checks.base import Batch
from orchestrator.checks.comparators.rows.row_comparator import argsort_first, spell_column
from orchestrator.checks.numerics.scores import shift, weigh
from orchestrator.checks.numerics.threaded_chunks import Scratch, take_rows
from orchestrator.common.dtypes import Array
from orchestrator.common.wording import format_number, to_printable
from orchestrator.records.explanations import ByPosition, Explanation, WorstToken

_WORST_SHOWN = 10
_MOST_POINTS = 512
_STEEP_RISE = 20  # Times the highest mean before it.


class TokenEvidence:
    def __init__(self) -> None:
        self._worst: list[WorstToken] = []
        self._sums, self._counts = np.zeros(0), np.zeros(0)

    def add(self, batch: Batch, values: Array) -> None:
        """Take in a value for each of the batch's rows. Rows that aren't a text's tokens are passed over."""
        if batch.passages is None:
            return
        samples, positions, _ = batch.locate(np.arange(len(values)) * batch.actual.shape[-1])
        length = max(len(self._sums), positions.max() + 1)
        growth = 0, length - len(self._sums)
        self._sums = np.pad(self._sums, growth) + np.bincount(positions, values, length)
        self._counts = np.pad(self._counts, growth) + np.bincount(positions, minlength=length)
        to_beat = self._worst[-1].value if len(self._worst) == _WORST_SHOWN else 0
        for row in argsort_first(-values, _WORST_SHOWN):
            if values[row] > to_beat:
                self._worst.append(_build_token(batch, row, int(samples[row]), int(positions[row]), float(values[row])))
        self._worst = sorted(self._worst, key=lambda token: -token.value)[:_WORST_SHOWN]

    def describe_worst(self, *, briefly: bool) -> str | None:
        if not self._worst:
            return None
        worst = self._worst[0]
        place = f"position {worst.position:,} of sample {worst.sample:,}"
        if briefly:
            return place
        return (
            f"{place}, where after {worst.context!r} the model expects "
            f"{worst.token!r} ({worst.probability:.0%}) and the reference {worst.reference_token!r} "
            f"({worst.reference_probability:.0%})"
        )

    def explain(self, *, passed: bool) -> Explanation | None:
        if not len(seen := np.flatnonzero(self._counts)):
            return None
        first, step = int(seen[0]), -(-(len(self._counts) - int(seen[0])) // _MOST_POINTS)
        starts = np.arange(first, len(self._counts), step)
        means = np.add.reduceat(self._sums, starts) / np.maximum(np.add.reduceat(self._counts, starts), 1)
        by_position = ByPosition(first=first, step=step, mean=[float(f"{mean:.4g}") for mean in means])
        patterns = [] if passed else self._describe_rise(seen)
        return Explanation(tokens=self._worst, by_position=by_position, patterns=patterns)

    def _describe_rise(self, positions: Array) -> list[str]:
        """Say where the mean rises: a fault in a window, a cache or the positions spares each text's start."""
        sums, counts = self._sums[positions], self._counts[positions]
        highest_before = np.maximum.accumulate(sums / counts)[:-1]
        mean_from = (np.cumsum(sums[::-1]) / np.cumsum(counts[::-1]))[::-1][1:]
        if not len(steep := np.flatnonzero(mean_from > _STEEP_RISE * highest_before)):
            return []
        at = int(steep[-1])
        before, after = format_number(float(highest_before[at]), 2), format_number(float(mean_from[at]), 2)
        return [
            f"the mean is at most {before} before position {positions[at + 1]:,} and {after} from there on: "
            "look at the cache, the positions and any sliding window"
        ]


def _build_token(batch: Batch, row: int, sample: int, position: int, value: float) -> WorstToken:
    assert batch.passages is not None and batch.expected is not None
    token, probability = _find_likeliest(batch, batch.actual, row)
    reference_token, reference_probability = _find_likeliest(batch, batch.expected, row)
    return WorstToken(
        sample=sample,
        position=position,
        value=value,
        context=to_printable(batch.passages.before(sample - batch.samples_before, position)),
        token=token,
        probability=probability,
        reference_token=reference_token,
        reference_probability=reference_probability,
    )


def _find_likeliest(batch: Batch, side: Array, row: int) -> tuple[str, float]:
    scratch = Scratch()
    with np.errstate(all="ignore"):
        best, shifted = shift(scratch, take_rows(side, side.shape[-1], row, row + 1))
        return spell_column(batch, int(best[0])), float(1 / weigh(scratch, shifted)[1][0])
