"""A departure's stretch is the nodes of each side that nothing vouches for. If those are one layer, it is certain."""

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from orchestrator.analysis.locate.by_value import Matcher
from orchestrator.analysis.locate.comparison import Comparison
from orchestrator.analysis.locate.pairs import Layout, Partner
from orchestrator.analysis.locate.probe import Probe

_FIRST_OWN, _FIRST_THEIRS, _MOST_TRIALS, _FOLLOWING = 16, 12, 60, 12
_FEW_OPERATORS = 30  # So many roundings may lie between a trial's tensor and the one that shows it right.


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
    def __init__(self, comparison: Comparison, name: str, partner: Partner) -> None:
        self._comparison, self.name, self.partner, pairs = comparison, name, partner, comparison.pairs
        agreeing = [each for each in pairs if comparison.agrees(each) and each != name]
        self.own = _find_nodes(comparison.model, name, pairs.keys(), agreeing)
        same = {partner.name, *partner.copies}  # The model's later copies of a wrong tensor agree with these.
        theirs = {x for each, other in pairs.items() if each != name for x in (other.name, *other.copies)} - same
        vouching = [pairs[each].name for each in agreeing if pairs[each].name not in same]
        self.theirs = _find_nodes(comparison.reference, partner.name, theirs, vouching)
        self._in_modules = next((each for each in (self.theirs, self.own) if each.probe.knows_modules), None)

    @property
    def _may_be_turned_earlier(self) -> bool:
        """Nodes that compute nothing can only have the wrong order, which tensors before them had already."""
        layouts = (self._comparison.pairs[name].layout for name in self.own.read if name in self._comparison.pairs)
        return not self.own.computing and any(each and each.turns for each in layouts)

    @property
    def is_certain(self) -> bool:
        if self._may_be_turned_earlier:
            return False
        if (nodes := self._in_modules) is None:
            return self.own.is_one_node
        is_one_layer = all(nodes.common_module in (each, each.rpartition(".")[0]) for each in nodes.modules)
        is_one_module = len(nodes.modules) == 1 and nodes.modules != {""}
        return is_one_layer and (self.own.is_one_node or nodes.is_one_node or is_one_module)

    @property
    def module(self) -> str | None:
        if self._may_be_turned_earlier:
            return None
        nodes = self._in_modules or self.own
        return nodes.common_module or (None if self._in_modules else self.theirs.common_module or None)

    @property
    def ends(self) -> tuple[str, str]:
        """Return the last tensor that agrees before the first suspect, and the one that departs."""
        model, pairs = self._comparison.model, self._comparison.pairs
        unturned = {name for name, each in pairs.items() if not (each.layout and each.layout.turns)}
        first = (self.own.computing or self.own.suspects)[:1]
        read = model.trace(first, unturned if self._may_be_turned_earlier else pairs).read
        values = [name for name in model.points if name in read and model.points[name].work != "describes"]
        return [self.name, *read[:1], *values][-1], self.name

    def narrow(self) -> "Stretch | None":
        """Find where a gross fault ends: at the first tensor after which the model agrees again, if given a partner."""
        if self._may_be_turned_earlier:
            return None
        comparison = self._comparison
        candidates = self.theirs.computing[: 4 * _FIRST_THEIRS]
        matcher = Matcher(comparison.reference, comparison.theirs, candidates, comparison.ruler)
        trials = itertools.islice(self._list_trials(), _MOST_TRIALS)
        return next((Stretch(comparison, *each) for each in trials if self._agrees_after(*each, matcher)), None)

    def _agrees_after(self, name: str, partner: Partner, matcher: Matcher) -> bool:
        """One tensor that agrees may be chance, unless it is the stretch's end."""
        comparison, most = self._comparison, _FEW_OPERATORS * self._comparison.rounding
        later = _list_later(comparison.reference, partner.name, self.theirs.computing)
        following = _list_later(comparison.model, name, [*self.own.computing, self.name])[:_FOLLOWING]
        try:
            values = dict(comparison.model.replay(following, comparison.select(comparison.pairs | {name: partner})))
        except Exception:  # A stranger's values may make no sense there.
            return False
        if self.name in values:
            expected = comparison.select({self.name: self.partner}).read_exact(self.name)
            if comparison.ruler.measure(values[self.name], expected).relative <= most:
                return True
        varied = (value for value in values.values() if value.size and value.min() != value.max())
        matches = [matcher.find_matches(value, computes=True) for value in varied]
        return sum(any(x.theirs in later and x.error <= most for x in each) for each in matches) >= 2

    def _list_trials(self) -> Iterator[tuple[str, Partner]]:
        """A side may lack a node that the other has, so the last tensors that agree take part too."""
        comparison, own, theirs = self._comparison, self._comparison.own.entries, self._comparison.theirs.entries
        layouts = {(theirs[x.name].shape, own[name].shape): x.layout for name, x in comparison.pairs.items()}
        ours, others = _list_first(self.own, _FIRST_OWN), _list_first(self.theirs, _FIRST_THEIRS)
        for (i, name), (j, other) in sorted(itertools.product(ours, others), key=lambda x: x[0][0] + x[1][0]):
            if (i or j) and name in own and other in theirs and own[name].size == theirs[other].size:
                shapes = theirs[other].shape, own[name].shape
                flat = None if shapes[0] == shapes[1] else Layout((own[name].size,), (0,), shapes[1])
                if own[name].dtype.kind in "fV" and theirs[other].dtype.kind in "fV":
                    yield name, Partner(other, layouts.get(shapes, flat))


def _find_nodes(probe: Probe, name: str, paired: Collection[str], agreeing: list[str]) -> Nodes:
    """A tensor with no partner was fused or folded, and is sound, if one that agrees is computed from it."""
    made, read = probe.trace([name], paired)
    computing = [each for each in agreeing if probe.points[each].work == "computes"]
    sound = set(probe.trace(computing, {*paired, name}).made) - {name}
    working = [each for each in made if probe.points[each].work in ("computes", "moves")]
    return Nodes(probe, [each for each in working if each not in sound] or working or [name], read)


def _list_first(nodes: Nodes, count: int) -> list[tuple[int, str]]:
    """Number the first suspects from 1. What they read gets 0."""
    first = nodes.suspects[:count]
    read = {each for name in first for each in nodes.probe.trace([name], nodes.read).read}
    return [*((0, name) for name in nodes.read if name in read and name in nodes.probe.points), *enumerate(first, 1)]


def _list_later(probe: Probe, start: str, among: list[str]) -> list[str]:
    later = {start}
    for name, point in probe.points.items():
        if point.work != "describes" and not later.isdisjoint(point.reads):
            later.add(name)
    return [name for name in among if name in later and name != start]
