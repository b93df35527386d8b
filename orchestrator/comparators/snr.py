"""Signal-to-noise ratio in decibels, against the expected values' energy or against a peak."""

from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from orchestrator import plugins
from orchestrator.comparators import energy
from orchestrator.comparators.base import NUMBER_KINDS, Batch, Verdict
from orchestrator.comparators.chunks import flat_chunks
from orchestrator.comparators.elementwise.distance import difference
from orchestrator.comparators.rows import Similarity
from orchestrator.fields import Finite, Positive
from orchestrator.results import Margin
from orchestrator.wording import number_beside


class SnrOptions(plugins.Options):
    min_db: Finite = Field(description="The lowest ratio that passes, in decibels.")


class PsnrOptions(SnrOptions):
    peak: Positive = Field(description="The largest value that the signal can take, such as 255 or 1.")


class Snr(Similarity):
    Options: ClassVar[type[plugins.Options]] = SnrOptions
    kinds = NUMBER_KINDS

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._energy = self._noise = Fraction(0)
        self._count = 0

    def update(self, batch: Batch) -> None:
        if (expected := self.accept(batch)) is None:
            return
        self._count += expected.size
        for a, e in flat_chunks(batch.actual, expected):
            with np.errstate(over="ignore"):
                gap, shrunk = energy.as_real(difference(a, e)), 1
            if np.isinf(gap).any():
                gap, shrunk = energy.as_real(difference(a / 2, e / 2)), 4
            signal = energy.as_real(e)
            self._noise += shrunk * energy.dot(gap, gap)
            self._energy += energy.dot(signal, signal)

    def signal(self) -> Fraction:
        return self._energy

    def verdict(self) -> Verdict:
        if refusal := self.refusal():
            return refusal
        db, bar = energy.decibels(self.signal(), self._noise), self.options.min_db
        message = f"{number_beside(db, bar)} dB, {'at least' if db >= bar else 'below'} {bar:g} dB"
        zeros_would_pass = energy.decibels(self.signal(), self._energy) >= bar
        margins = [Margin.at_least("dB", db, bar)]
        return self.explain(Verdict(db >= bar, {"db": db}, message, zeros_would_pass=zeros_would_pass, margins=margins))


class Psnr(Snr):
    Options = PsnrOptions

    def signal(self) -> Fraction:
        return self._count * Fraction(self.options.peak) ** 2
