"""Measure how much of each paired tensor's error its own nodes add.

A pair that differs is trusted only if the model's next nodes agree once they are given the reference's tensor.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from orchestrator.analysis.locate.partners.distance import Ruler
from orchestrator.analysis.locate.partners.pairing import Recorded
from orchestrator.analysis.locate.partners.pairs import Pairs, PartnersValues
from orchestrator.analysis.locate.probes.probe import Given, Probe
from orchestrator.analysis.locate.probes.recording import Recording
from orchestrator.analysis.locate.rounding import Shaken, choose_rounding
from orchestrator.common import dtypes
from orchestrator.records.analyses import Layer


class OwnError(NamedTuple):
    relative: float = math.inf
    largest: float = math.inf
    allowed: float = 0  # Rounding explains a relative error of this size.

    @property
    def is_rounding(self) -> bool:
        return self.relative <= self.allowed


class Comparison:
    """The model is replayed with the reference's tensors in place of its own."""

    def __init__(self, model: Probe, reference: Probe, recorded: Recorded, ruler: Ruler) -> None:
        self.model, self.reference, self.ruler = model, reference, ruler
        self.own, self.theirs = recorded.own, recorded.theirs
        self.rounding = choose_rounding((model, reference), (self.own, self.theirs))
        self.pairs: Pairs = {}  # They are in the order of the model's points.
        self.errors: dict[str, float] = {}  # These include what a tensor inherits.
        self.own_errors: dict[str, OwnError] = {}
        self.set_pairs(recorded.pairs)

    def set_pairs(self, pairs: Pairs) -> None:
        """Measure the pairs that are new, and those whose nodes now read other tensors."""
        changed = [name for name in self.pairs | pairs if self.pairs.get(name) != pairs.get(name)]
        readers = self.model.find_nearest_readers(self.pairs | pairs)
        stale = {x: pairs[x] for name in changed for x in (name, *readers[name]) if x in pairs}
        self.pairs, values = {name: pairs[name] for name in self.model.points if name in pairs}, self.select(pairs)
        errors = self.errors | {x: self.ruler.measure(self.own[x], values.read_exact(x)).relative for x in stale}
        own_errors = self.own_errors | self.measure_own(stale, pairs)
        self.errors, self.own_errors = {x: errors[x] for x in self.pairs}, {x: own_errors[x] for x in self.pairs}

    def select(self, pairs: Pairs) -> PartnersValues:
        return PartnersValues(pairs, self.own, self.theirs)

    def agrees(self, name: str) -> bool:
        return self.own_errors[name].is_rounding

    def measure_own(self, wanted: Pairs, given: Pairs) -> dict[str, OwnError]:
        """Measure these points against their partners, when their nodes read the partners of the `given` ones."""
        expected, values = self.select(wanted), self.select(given)
        errors = dict.fromkeys(wanted, OwnError())  # A module may take another path this time.
        for name, value in self.model.replay(wanted, values):
            spread = self.ruler.measure(value, expected.read_exact(name))
            errors[name] = OwnError(spread.relative, spread.max_abs_error, self.rounding)
        magnified = self._shake([name for name in errors if self.rounding < errors[name].relative < math.inf], values)
        return errors | {x: errors[x]._replace(allowed=max(move, self.rounding)) for x, move in magnified.items()}

    def _shake(self, names: Collection[str], given: Given) -> dict[str, float]:
        """Return how far the rounding of their inputs moves these points. A difference of near numbers moves far."""
        plain = Recording()
        for name, value in self.model.replay(names, given):
            plain.add(name, value if dtypes.kind_of(value.dtype) == "float" else None)
        shaken = self.model.replay(plain, Shaken(given, self.model.inputs, self.rounding))
        moves = {name: self.ruler.measure(value, plain[name]).relative for name, value in shaken}
        return {name: error for name, error in moves.items() if error < math.inf}

    def list_layers(self) -> list[Layer]:
        return [self.describe(name, depth) for depth, name in enumerate(self.pairs)]

    def describe(self, name: str, depth: int = 0) -> Layer:
        """A point with no partner has infinite errors."""
        point, own = self.model.points[name], self.own_errors.get(name, OwnError())
        theirs = self.reference.points[self.pairs[name].name].module if name in self.pairs else None
        return Layer(
            node=point.node,
            op_type=point.op_type,
            tensor=name,
            module=theirs if self.reference.knows_modules else point.module or theirs,
            depth=depth,
            error=self.errors.get(name, math.inf),
            own_error=own.relative,
            max_abs_error=own.largest,
        )
