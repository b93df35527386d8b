"""Pair two probes' tensors, and measure how much of each one's error its own nodes add."""

import math
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from orchestrator.analysis.locate.by_value import Matcher, choose_layout, pair_by_value
from orchestrator.analysis.locate.distance import Ruler
from orchestrator.analysis.locate.pairs import Pairs, Partner, PartnersValues, pair_by_name
from orchestrator.analysis.locate.probe import Given, Probe
from orchestrator.analysis.locate.recording import Recording
from orchestrator.analysis.spread import Spread
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.records.analyses import Layer

# These relative errors are what one sound operator may add. Long sums are in float32 even where values are narrower.
_ROUNDING = {"bfloat16": 2**-6, "float16": 2**-9, "tf32": 2**-9, "float32": 2**-19}
_FAR_MORE = 3


class Comparison:
    """Both sides' tensors are recorded once. The model is then replayed, with partners in place of its own."""

    def __init__(self, model: Probe, reference: Probe, outputs: Pairs, ruler: Ruler, known: Pairs) -> None:
        """`known` pairs come before those by name."""
        self.model, self.reference, self.ruler = model, reference, ruler
        self.own, self.theirs = Recording(), Recording()
        named = pair_by_name(model, reference, outputs) | known
        # A quantiser's own tensors have no partners, and to expose them would change how its nodes are run.
        by_value = not (named and model.is_quantised != reference.is_quantised)
        named |= outputs
        model.record(model.points if by_value else named, self.own)
        reference.record(reference.points if by_value else {each.name for each in named.values()}, self.theirs)
        pairs = {name: x for name, x in named.items() if self._is_same_tensor(name, x.name, is_output=name in outputs)}
        for name, partner in pairs.items():
            own, theirs = self.own.entries[name], self.theirs.entries[partner.name]
            if (
                name in outputs
                and own.size == theirs.size > 0
                and model.side.plan.postprocess != reference.side.plan.postprocess
            ):
                pairs[name] = partner._replace(layout=choose_layout(self.own[name], self.theirs[partner.name]))
        if unpaired := [name for name in self.own if name not in pairs]:
            taken = {partner.name for name, partner in pairs.items() if name not in outputs}
            matcher = Matcher(reference, self.theirs, [name for name in self.theirs if name not in taken], ruler)
            pairs = pair_by_value(model, self.own, [*unpaired, *(pairs.keys() & outputs)], matcher) | pairs
        self.pairs = {name: pairs[name] for name in model.points if name in pairs}
        self.rounding = self._choose_rounding()
        self._allowed: dict[str, float] = {}
        values = self.select(self.pairs)
        self.errors = {name: ruler.measure(self.own[name], values.read_exact(name)).relative for name in self.pairs}
        self.own_errors = self.measure_own(self.pairs, self.pairs)
        self._drop_bad_guesses()

    def _is_same_tensor(self, name: str, partner: str, *, is_output: bool) -> bool:
        """Two exports may give one name to unrelated tensors. Another shape from the same operator is a fault."""
        if name not in self.own or partner not in self.theirs:
            return False
        own, theirs = self.own.entries[name], self.theirs.entries[partner]
        same_operator = self.model.points[name].op_type == self.reference.points[partner].op_type
        alike = dtypes.kind_of(own.dtype) == dtypes.kind_of(theirs.dtype)
        return is_output or (alike and (own.shape == theirs.shape or same_operator))

    def _choose_rounding(self) -> float:
        """Go by the narrowest type that either side computes in."""
        used = {
            dtypes.name_of(x.dtype) for each in (self.own, self.theirs) for x in each.entries.values() if x.size > 1
        }
        for probe in (self.model, self.reference):
            used.update((probe.side.runtime.precision or "").split(", "))
        return next((error for name, error in _ROUNDING.items() if name in used), _ROUNDING["float32"])

    def select(self, pairs: Pairs) -> PartnersValues:
        return PartnersValues(pairs, self.own, self.theirs)

    def measure_own(self, wanted: Pairs, given: Pairs) -> dict[str, Spread]:
        """Measure these points against their partners, when their nodes read the partners of the `given` ones."""
        expected, values = self.select(wanted), self.select(given)
        errors = {name: Spread(incomparable=True) for name in wanted}  # A module may take another path this time.
        for name, value in self.model.replay(wanted, values):
            errors[name] = self.ruler.measure(value, expected.read_exact(name))
        self._allow_for_conditioning([x for x in errors if self.rounding < errors[x].relative < math.inf], values)
        return errors

    def _allow_for_conditioning(self, names: Collection[str], given: Given) -> None:
        """An operator that magnifies the rounding of its inputs, as a difference of near numbers does, may add more."""
        plain = Recording()
        for name, value in self.model.replay(names, given):
            plain.add(name, value)
        for name, value in self.model.replay(plain, _Shaken(ChainMap(given, self.model.inputs), self.rounding)):  # type: ignore[arg-type]
            moved = self.ruler.measure(value, plain[name]).relative
            is_smooth = dtypes.kind_of(value.dtype) == "float" and moved < math.inf
            self._allowed[name] = max(self.rounding, moved if is_smooth else 0)

    def agrees(self, name: str, error: Spread | None = None) -> bool:
        return (error or self.own_errors[name]).relative <= self._allowed.get(name, self.rounding)

    def _drop_bad_guesses(self) -> None:
        """A guess that differs stands only if the model's next nodes, given its partner, agree with theirs."""
        readers = self.model.find_nearest_readers(self.pairs)

        def is_vouched_for(name: str) -> bool:
            computing = (x for x in readers[name] if self.model.points[x].work == "computes")
            passing = (x for x in readers[name] if self.model.points[x].work != "computes")
            return any(map(self.agrees, computing)) or any(self.agrees(x) and is_vouched_for(x) for x in passing)

        def spoils(name: str) -> bool:
            return any(
                self.errors[x] < min(self.own_errors[x].relative, self.errors[name]) / 100 and not self.agrees(x)
                for x in readers[name]
            )

        differing = (name for name, partner in self.pairs.items() if partner.is_a_guess and not self.agrees(name))
        bad = [x for x in differing if spoils(x) or not (is_vouched_for(x) or self._leads_to_output(x, readers))]
        for name in bad:
            bad += [
                x
                for x in readers[name]
                if self.pairs[x].is_a_guess and self.model.points[x].work != "computes" and x not in bad
            ]
        self.pairs = {name: partner for name, partner in self.pairs.items() if name not in bad}
        self.errors = {name: self.errors[name] for name in self.pairs}
        affected = {x: self.pairs[x] for name in bad for x in readers[name] if x in self.pairs}
        self.own_errors = {name: self.own_errors[name] for name in self.pairs} | self.measure_own(affected, self.pairs)

    def _leads_to_output(self, name: str, readers: dict[str, list[str]]) -> bool:
        """Tell whether it is only copied to a point that is no guess, and which then agrees."""
        agreeing = (x for x in readers[name] if self.agrees(x))
        return any(not self.pairs[x].is_a_guess or self._leads_to_output(x, readers) for x in agreeing)

    def add_pair(self, name: str, partner: Partner) -> None:
        """Add a pair that was found later, and measure it and its readers."""
        pairs = self.pairs | {name: partner}
        self.pairs = {each: pairs[each] for each in self.model.points if each in pairs}
        affected = [name, *self.model.find_nearest_readers(pairs)[name]]
        self.own_errors |= self.measure_own({each: pairs[each] for each in affected}, pairs)
        self.errors[name] = self.ruler.measure(self.own[name], self.select(pairs).read_exact(name)).relative

    def find_departures(self) -> list[str]:
        """Return the points that differ by their own nodes, in a way that the next nodes don't undo or ignore."""
        differing = [name for name in self.pairs if not self.agrees(name)]
        readers = self.model.find_nearest_readers(self.pairs)
        wanted = {x: self.pairs[x] for name in differing for x in (name, *readers[name])}
        allowed, self._allowed = self._allowed, dict(self._allowed)
        unaided = self.measure_own(wanted, {name: x for name, x in self.pairs.items() if name not in differing})

        def is_passed_on(reader: str) -> bool:
            is_worse = unaided[reader].relative > _FAR_MORE * self.own_errors[reader].relative
            return not self.agrees(reader, unaided[reader]) or (
                is_worse and unaided[reader].relative > self.rounding / 2
            )

        outputs = self.model.outputs.values()
        found = [
            x
            for x in differing
            if not self.agrees(x, unaided[x]) and (x in outputs or any(map(is_passed_on, readers[x])))
        ]
        self._allowed = allowed
        return found

    def list_layers(self) -> list[Layer]:
        return [self.describe(name, depth) for depth, name in enumerate(self.pairs)]

    def describe(self, name: str, depth: int = 0) -> Layer:
        """A point with no partner has infinite errors."""
        point, own = self.model.points[name], self.own_errors.get(name)
        theirs = self.reference.points[self.pairs[name].name].module if name in self.pairs else None
        return Layer(
            node=point.node,
            op_type=point.op_type,
            tensor=name,
            module=(theirs if self.reference.knows_modules else point.module or theirs),
            depth=depth,
            error=self.errors.get(name, math.inf),
            own_error=own.relative if own else math.inf,
            max_abs_error=own.max_abs_error if own else math.inf,
        )


class _Shaken(Mapping[str, Array]):
    """Each float moves at random, by about the given share of itself. It moves towards 0, so that no mask overflows."""

    def __init__(self, values: Given, share: float) -> None:
        self._values, self._share = values, share

    def __getitem__(self, name: str) -> Array:
        value = self._values[name]
        if not isinstance(value, np.ndarray) or dtypes.kind_of(value.dtype) != "float":
            return value
        moves = np.random.default_rng(list(name.encode(errors="replace"))).random(value.shape, np.float32)
        return np.asarray(dtypes.widen(value) * (1 - self._share * moves)).astype(value.dtype)

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
