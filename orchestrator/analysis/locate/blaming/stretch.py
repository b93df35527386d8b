"""A departure's stretch is the nodes of each side that nothing vouches for. If those are one layer, it is certain."""

import itertools
from collections.abc import Collection
from typing import NamedTuple

from orchestrator.analysis.locate.comparison import Comparison
from orchestrator.analysis.locate.partners.pairs import Partner
from orchestrator.analysis.locate.probes.probe import Probe

_NOTICEABLE = 0.1  # This is a share of the departure's own error.
_MANY_OPERATORS = 100


class Nodes(NamedTuple):
    """These are one side's points in a stretch."""

    probe: Probe
    suspects: list[str]
    read: list[str]

    @property
    def computing(self) -> list[str]:
        return [name for name in self.suspects if self.probe.points[name].work == "computes"]

    @property
    def modules(self) -> set[str]:
        return {self.probe.points[name].module or "" for name in self.suspects}

    @property
    def common_module(self) -> str:
        levels = zip(*(each.split(".") for each in self.modules), strict=False)
        return ".".join(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels))

    @property
    def is_one_node(self) -> bool:
        return len({self.probe.points[name].node for name in self.suspects}) == 1


class Stretch:
    def __init__(self, comparison: Comparison, name: str, before: Partner | None = None) -> None:
        """If the point agreed with an earlier partner, the stretch holds only the reference's nodes after that."""
        pairs, partner = comparison.pairs, comparison.pairs[name]
        self._comparison, self.name = comparison, name
        agreeing = [each for each in pairs if comparison.agrees(each) and each != name]
        self.own = _find_nodes(comparison.model, name, pairs.keys(), agreeing)
        same = {partner.name, *partner.copies}  # The model's later copies of a wrong tensor agree with these.
        others = [*(other for each, other in pairs.items() if each != name), *filter(None, [before])]
        theirs = {x for other in others for x in (other.name, *other.copies)} - same
        vouching = [pairs[x].name for x in agreeing if pairs[x].name not in same and not _was_given(x, comparison)]
        self.theirs = _find_nodes(comparison.reference, partner.name, theirs, vouching)
        self._in_modules = next((each for each in (self.theirs, self.own) if each.probe.knows_modules), None)
        read = [pairs[each] for each in self.own.read if each in pairs]
        self._is_extra = any(partner.name in (each.name, *each.copies) for each in read)  # The reference lacks it.
        # Tensors pair in any order of their axes, so a wrong order shows only at a node that needs the right one.
        expects_turned = self.own.computing and (partner.turns or self.own.computing != self.own.suspects)
        self.may_be_turned_earlier = any(each.turns for each in read) and not expects_turned
        noticeable = min(_NOTICEABLE * comparison.own_errors[name].relative, _NOTICEABLE)
        floor = _MANY_OPERATORS * comparison.rounding
        self._spoilt = {each for each, error in comparison.errors.items() if error > max(noticeable, floor)}

    @property
    def _may_start_earlier(self) -> bool:
        """Where what it reads is off already, partners by value may be no more than the nearest strangers."""
        has_guesses = any(each.is_a_guess for each in self._comparison.pairs.values())
        return self.may_be_turned_earlier or (has_guesses and not self._spoilt.isdisjoint(self.own.read))

    @property
    def is_certain(self) -> bool:
        if self._may_start_earlier:
            return False
        if (nodes := self._in_modules) is None:
            return self.own.is_one_node
        is_one_layer = all(nodes.common_module in (each, each.rpartition(".")[0]) for each in nodes.modules)
        is_one_module = len(nodes.modules) == 1 and nodes.modules != {""}
        return is_one_layer and (self.own.is_one_node or nodes.is_one_node or is_one_module)

    @property
    def module(self) -> str | None:
        if self._may_start_earlier:
            return None
        if self._in_modules is None:
            return self.own.common_module or self.theirs.common_module or None
        if self._is_extra and self._in_modules is self.theirs:  # It ends that module, or comes after it.
            return self.theirs.common_module.rpartition(".")[0] or None
        return self._in_modules.common_module or None

    @property
    def ends(self) -> tuple[str, str]:
        """Return the last tensor that agrees before the first suspect, and the one that departs."""
        model, pairs = self._comparison.model, self._comparison.pairs
        turned = {name for name, partner in pairs.items() if partner.turns and self.may_be_turned_earlier}
        sound, first = pairs.keys() - self._spoilt - turned, (self.own.computing or self.own.suspects)[:1]
        earlier = [name for name in model.trace(first, sound).made if name in pairs]
        read = model.trace(earlier[:1] or first, sound).read
        values = [name for name in model.points if name in read and model.points[name].work != "describes"]
        return [self.name, *read[:1], *values][-1], self.name


def _was_given(name: str, comparison: Comparison) -> bool:
    """A node that changes next to nothing, as one that adds an epsilon, agrees with any partner that it reads."""
    pairs = comparison.pairs
    return any(read in pairs and pairs[read].name == pairs[name].name for read in comparison.model.points[name].reads)


def _find_nodes(probe: Probe, name: str, paired: Collection[str], agreeing: list[str]) -> Nodes:
    """A tensor with no partner was fused or folded, and is sound, if one that agrees is computed from it."""
    made, read = probe.trace([name], paired)
    computing = [each for each in agreeing if probe.points[each].work == "computes"]
    sound = set(probe.trace(computing, {*paired, name}).made) - {name}
    working = [each for each in made if probe.points[each].work in ("computes", "moves")]
    return Nodes(probe, [each for each in working if each not in sound] or working or [name], read)
