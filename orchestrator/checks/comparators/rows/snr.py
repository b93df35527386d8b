"""Judge the signal-to-noise ratio in decibels, against the expected values' energy or against a peak."""

from fractions import Fraction
from typing import ClassVar

import numpy as np
from pydantic import Field

from orchestrator import plugins
from orchestrator.checks.base import Batch, Verdict, declare_directions
from orchestrator.checks.comparators.elementwise.rule import is_wide_integer, subtract
from orchestrator.checks.comparators.rows.row_comparator import Similarity
from orchestrator.checks.numerics import energy
from orchestrator.checks.numerics.threaded_chunks import Scratch, map_chunks
from orchestrator.common.dtypes import Array
from orchestrator.common.wording import describe_stance, format_beside
from orchestrator.records.results import DECIBELS, Margin
from orchestrator.specs.fields import Finite, Positive


class SnrOptions(plugins.Options):
    min_db: Finite = Field(description="The lowest ratio that passes, in decibels.")


class PsnrOptions(SnrOptions):
    peak: Positive = Field(description="The largest value that the signal can take, such as 255 or 1.")


class Snr(Similarity):
    Options: ClassVar[type[plugins.Options]] = SnrOptions
    directions = declare_directions(higher="db")

    _energy = _noise = Fraction(0)
    _count = 0

    def add(self, batch: Batch, expected: Array) -> None:
        self._count += expected.size
        for signal, noise in map_chunks(_sum_energies, batch.actual, expected):
            self._energy += signal
            self._noise += noise

    def compute_signal(self) -> Fraction:
        return self._energy

    def judge(self) -> Verdict:
        db, bar = energy.to_decibels(self.compute_signal(), self._noise), self.options.min_db
        stance = describe_stance("min_db", f"{bar:g}", holds=db >= bar, is_floor=True)
        message = f"{format_beside(db, bar)} dB, which {stance}"
        zeros_would_pass = energy.to_decibels(self.compute_signal(), self._energy) >= bar
        margins = [Margin.at_least(DECIBELS, db, bar)]
        return Verdict(db >= bar, {"db": db}, message, zeros_would_pass=zeros_would_pass, margins=margins)


class Psnr(Snr):
    Options = PsnrOptions

    def compute_signal(self) -> Fraction:
        return self._count * Fraction(self.options.peak) ** 2


def _sum_energies(scratch: Scratch, a: Array, e: Array) -> tuple[Fraction, Fraction]:
    """Return the energy of the signal and that of the noise."""
    if quick := energy.subtract_in_float32(scratch, a[None], e[None]):
        return Fraction(quick.signal[0]), Fraction(quick.noise[0])
    wide_a, wide_e = energy.widen_pair(scratch, a, e)
    signal = energy.dot(wide_e, wide_e)
    if is_wide_integer(a) or is_wide_integer(e):
        gap = subtract(a, e).view(np.float64)
    else:
        gap = np.subtract(wide_a, wide_e, out=wide_a)
    try:
        return signal, energy.dot(gap, gap)
    except energy.NotFinite:  # The difference of two finite values may overflow, and that of their halves can't.
        half = subtract(a / 2, e / 2).view(np.float64)
        return signal, 4 * energy.dot(half, half)
