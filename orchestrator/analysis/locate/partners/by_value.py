"""Pair two sides' tensors by their values, whatever they are called and however their axes are ordered."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from orchestrator.analysis.locate.partners.distance import MASKED, Ruler
from orchestrator.analysis.locate.partners.pairs import Layout, Pairs, Partner
from orchestrator.analysis.locate.probes.probe import Probe
from orchestrator.analysis.locate.probes.recording import Recording
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array

CLOSE = 0.5  # Two tensors that are further apart than this relative error are strangers.
_CANDIDATES, _PARTS, _SAMPLED, _MOST_AXES = 8, 16, 256, 5
_SAME = 1.001  # Errors within this factor come from copies of one tensor.


class Match(NamedTuple):
    error: float
    theirs: str
    layout: Layout | None


class Matcher:
    """It finds the reference's recorded tensors that are most like a given one."""

    def __init__(self, reference: Probe, recording: Recording, names: Collection[str], ruler: Ruler) -> None:
        self._points, self._recording, self._ruler = reference.points, recording, ruler
        self._by_size: dict[int, dict[str, Array]] = defaultdict(dict)
        for name in names:
            if (size := recording.entries[name].size) and self._points[name].work != "describes":
                self._by_size[size][name] = _sketch(ruler.drop_padding(recording[name]))

    def has_size(self, size: int) -> bool:
        return size in self._by_size

    def find_matches(self, value: Array, *, computes: bool) -> list[Match]:
        """A node that only moves values has no partner in another layout: moving them wrongly may be its fault."""
        entries, sketches, is_float = self._recording.entries, self._by_size.get(value.size, {}), _is_float(value.dtype)
        names = [
            name
            for name in sketches
            if _is_float(entries[name].dtype) == is_float
            and (entries[name].shape == value.shape or (computes and self._points[name].work == "computes"))
        ]
        if not names:
            return []
        own = _sketch(self._ruler.drop_padding(value))
        gaps = np.linalg.norm(np.stack([sketches[name] for name in names]) - own, axis=1)
        likely = np.flatnonzero(gaps <= min(CLOSE * np.linalg.norm(own), 30 * gaps.min() + 1e-4 * np.linalg.norm(own)))
        matches = []
        for name in (names[i] for i in likely[np.argsort(gaps[likely], kind="stable")][:_CANDIDATES]):
            theirs, may_move = self._recording[name], computes and self._points[name].work == "computes"
            layout = choose_layout(value, theirs) if may_move else None
            error = self._ruler.measure(value, layout.apply(theirs) if layout else theirs).relative
            matches += [Match(error, name, layout)] if error <= CLOSE * is_float else []
        return matches


def pair_by_value(model: Probe, recording: Recording, names: Collection[str], matcher: Matcher) -> Pairs:
    """Two tensors are paired if each is the other's closest."""
    names = [x for x in names if model.points[x].work != "describes" and matcher.has_size(recording.entries[x].size)]
    found = {x: matcher.find_matches(recording[x], computes=model.points[x].work == "computes") for x in names}
    closest: dict[str, float] = defaultdict(lambda: math.inf)
    for match in itertools.chain.from_iterable(found.values()):
        closest[match.theirs] = min(closest[match.theirs], match.error)
    pairs = {}
    for name, matches in found.items():
        least = min((match.error for match in matches), default=0)
        best = [match for match in matches if match.error <= _SAME * least]
        if best and all(least <= _SAME * closest[match.theirs] for match in best):
            pairs[name] = Partner(best[0].theirs, best[0].layout, True, tuple(match.theirs for match in best[1:]))
    return pairs


def choose_layout(own: Array, theirs: Array) -> Layout | None:
    """Return the layout in which a few of their values are closest to ours, or None for the same layout."""
    places = np.random.default_rng(0).integers(own.size, size=_SAMPLED)
    wanted = _tame(own.reshape(-1)[places])

    def measure_gap(layout: Layout) -> float:
        turned = layout.transpose(theirs)
        return float(np.abs(_tame(turned[np.unravel_index(places, turned.shape)]) - wanted).sum())

    best = min(_list_layouts(own.shape, theirs.shape), key=measure_gap)
    return None if own.shape == theirs.shape and not best.turns else best


def _list_layouts(own: tuple[int, ...], theirs: tuple[int, ...]) -> Iterator[Layout]:
    """Either tensor may be a transposition of the other, with some axes then joined."""
    yield Layout((math.prod(own),), (0,), own)
    ours, others = (tuple(size for size in shape if size > 1) for shape in (own, theirs))
    for axes in itertools.permutations(range(len(others))) if 1 < len(others) <= _MOST_AXES else ():
        yield Layout(others, axes, own)
    for axes in itertools.permutations(range(len(ours))) if len(others) < len(ours) <= _MOST_AXES else ():
        yield Layout(tuple(ours[axis] for axis in axes), tuple(np.argsort(axes).tolist()), own)


def _is_float(dtype: dtypes.DType) -> bool:
    return dtypes.kind_of(dtype) in ("float", "complex")


def _tame(values: Array) -> Array:
    """Return plain numbers, in which a mask or a NaN counts as 0."""
    wide: Array = dtypes.widen(values).real.astype(np.float64 if values.dtype.itemsize > 4 else np.float32)
    with np.errstate(invalid="ignore"):
        wide[~(np.isfinite(wide) & (wide >= MASKED))] = 0
    return wide


def _sketch(value: Array) -> Array:
    """Return the means of equal parts of its sorted values, which no change of layout moves."""
    ordered = np.sort(_tame(value.reshape(-1)))
    ordered = np.repeat(ordered, _PARTS) if ordered.size < _PARTS else ordered
    starts = np.arange(_PARTS) * ordered.size // _PARTS
    return np.asarray(np.add.reduceat(ordered, starts, dtype=np.float64) / np.diff([*starts, ordered.size]))
