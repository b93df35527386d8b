"""After a gross fault nothing has a partner. It ends at the first tensor whose partner makes the model agree again."""

import itertools
from collections.abc import Iterator

from orchestrator.analysis.locate.blaming.stretch import Nodes, Stretch
from orchestrator.analysis.locate.comparison import Comparison
from orchestrator.analysis.locate.partners.by_value import Matcher
from orchestrator.analysis.locate.partners.pairs import Layout, Partner
from orchestrator.analysis.locate.probes.probe import Probe
from orchestrator.common import dtypes

_FIRST_OWN, _FIRST_THEIRS, _MOST_TRIALS, _FOLLOWING = 16, 12, 60, 12
_FEW_OPERATORS = 30  # So many roundings may lie between a trial's tensor and the one that shows it right.


def narrow(comparison: Comparison, stretch: Stretch) -> tuple[str, Partner] | None:
    """Return a pair that comes earlier in the stretch, and after which all agrees."""
    if stretch.may_be_turned_earlier or len(stretch.own.suspects) == len(stretch.theirs.suspects) == 1:
        return None
    candidates = stretch.theirs.computing[: 4 * _FIRST_THEIRS]
    matcher = Matcher(comparison.reference, comparison.theirs, candidates, comparison.ruler)
    trials = itertools.islice(_list_trials(comparison, stretch), _MOST_TRIALS)
    return next((each for each in trials if _agrees_after(*each, comparison, stretch, matcher)), None)


def _agrees_after(name: str, partner: Partner, comparison: Comparison, stretch: Stretch, matcher: Matcher) -> bool:
    """One tensor that agrees may be chance, unless it is the stretch's end."""
    end = stretch.name
    most = min(_FEW_OPERATORS * comparison.rounding, comparison.own_errors[end].relative / 10)
    later = _list_later(comparison.reference, partner.name, stretch.theirs.computing)
    following = _list_later(comparison.model, name, [*stretch.own.computing, end])[:_FOLLOWING]
    try:
        values = dict(comparison.model.replay(following, comparison.select(comparison.pairs | {name: partner})))
    except Exception:  # A stranger's values may make no sense there.
        return False
    if end in values:
        error = comparison.ruler.measure(values[end], comparison.select(comparison.pairs).read_exact(end)).relative
        if error <= most:
            return True
    varied = (value for value in values.values() if value.size and value.min() != value.max())
    matches = [matcher.find_matches(value, computes=True) for value in varied]
    return sum(any(x.theirs in later and x.error <= most for x in each) for each in matches) >= 2


def _list_trials(comparison: Comparison, stretch: Stretch) -> Iterator[tuple[str, Partner]]:
    """A side may lack a node that the other has, so the last tensors that agree take part too."""
    own, theirs = comparison.own.entries, comparison.theirs.entries
    layouts = {(theirs[x.name].shape, own[name].shape): x.layout for name, x in comparison.pairs.items()}
    ours, others = _list_first(stretch.own, _FIRST_OWN), _list_first(stretch.theirs, _FIRST_THEIRS)
    for (i, name), (j, other) in sorted(itertools.product(ours, others), key=lambda x: x[0][0] + x[1][0]):
        if (i or j) and name in own and other in theirs and own[name].size == theirs[other].size:
            shapes = theirs[other].shape, own[name].shape
            flat = None if shapes[0] == shapes[1] else Layout((own[name].size,), (0,), shapes[1])
            if dtypes.kind_of(own[name].dtype) == dtypes.kind_of(theirs[other].dtype) == "float":
                yield name, Partner(other, layouts.get(shapes, flat))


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
