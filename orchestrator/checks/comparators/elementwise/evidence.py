"""Keep what it takes to explain a failure, in memory that doesn't grow with the data."""

import math
from typing import Any

import numpy as np

from orchestrator.checks.base import Batch
from orchestrator.checks.comparators.elementwise.rule import Measured, Rule, measure
from orchestrator.checks.comparators.elementwise.scan import BLOCK, Scan
from orchestrator.checks.comparators.patterns import find_patterns
from orchestrator.checks.numerics.chunks import measure_rows, spread_indices, take_flat
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType
from orchestrator.common.wording import shorten_to_difference, to_printable
from orchestrator.records.explanations import ErrorMap, Explanation, Histogram, Mismatch
from orchestrator.system.spool import Spool

_PLACE = np.dtype(np.float64)
SHOWN = 10
_KEPT = 1 << 16
_SAMPLED = 1 << 13  # So many values are sampled from a batch that is too large to keep.
_LONGEST_TEXT = 200
_MAP_ROWS, _MAP_COLUMNS = 16, 32


class KeptPairs:
    """This keeps every pair seen or, past a limit, an even sample of them."""

    def __init__(self) -> None:
        self._spools: dict[tuple[DType, DType], tuple[Spool, Spool]] = {}  # A sequence's tensors may differ in dtype.
        self._kept = 0
        self.stride = 1

    def add(self, actual: Array, expected: Array) -> None:
        if self.stride == 1 and actual.size <= _KEPT:
            self._keep(actual.flatten(), expected.flatten())
        else:
            while actual.size > _SAMPLED * self.stride:
                self._thin()
            indices = spread_indices(actual.size, max(1, actual.size // self.stride))
            self._keep(take_flat(actual, indices), take_flat(expected, indices))
        if self._kept > 2 * _KEPT:
            self._thin()

    def _keep(self, a: Array, e: Array) -> None:
        key = a.dtype, e.dtype
        spools = self._spools.pop(key) if key in self._spools else (Spool(a.dtype), Spool(e.dtype))
        own, other = self._spools[key] = spools
        own.append(a)
        other.append(e)
        self._kept += len(a)

    def _thin(self) -> None:
        spools, self._spools, self._kept, self.stride = self._spools, {}, 0, 2 * self.stride
        for own, other in spools.values():
            self._keep(own.read()[::2].copy(), other.read()[::2].copy())

    def join(self) -> tuple[Array, Array]:
        """Return the pairs that have the latest dtypes."""
        own, other = next(reversed(self._spools.values()))
        return own.read(), other.read()


class _Spots:
    """This keeps each mismatch's row and its place along it, from 0 to 1; past a limit, it keeps a sample."""

    def __init__(self) -> None:
        self._spool, self._count = Spool(_PLACE), 0

    def add(self, places: Array) -> None:
        if self._count + len(places) >= 2 * _KEPT:
            places = np.concatenate([self.join(), places])
            places = places[spread_indices(len(places), _KEPT)]
            self._spool, self._count = Spool(_PLACE), 0
        self._spool.append(places.ravel())
        self._count += len(places)

    def join(self) -> Array:
        return self._spool.read().reshape(-1, 2)


class Evidence:
    def __init__(self) -> None:
        self.pairs = KeptPairs()
        self._worst: list[tuple[float, Mismatch]] = []
        self._first: list[Mismatch] = []
        self._last: list[Mismatch] = []
        self._patterns: list[str] | None = None
        self._spots = _Spots()
        self._spots_seen = self._rows = self._columns = 0
        self._box: Array | None = None  # The lowest and highest coordinates, while every mismatch has been seen.
        self._box_is_whole = True

    def add(self, batch: Batch, scan: Scan) -> None:
        self.pairs.add(scan.actual, scan.expected)
        rows, width = measure_rows(scan.actual)
        if scan.failing:
            self._inspect(batch, scan, width)
        self._rows += rows
        self._columns = max(self._columns, width)

    def _inspect(self, batch: Batch, scan: Scan, width: int) -> None:
        """Gather evidence, reading again only the blocks that hold the worst, first and last mismatches."""
        found: dict[int, tuple[Array, Array]] = {}

        def collect(blocks: list[int], enough: float) -> tuple[Array, Array]:
            parts = []
            for block in blocks:
                if block not in found:
                    (found[block],) = scan.find_mismatches([block])
                parts.append(found[block])
                if sum(len(indices) for indices, _ in parts) >= enough:
                    break
            return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

        by_score = np.argsort(np.negative(scan.scores), kind="stable")[:SHOWN]
        indices, scores = collect([scan.failing[i] for i in sorted(by_score)], math.inf)
        if len(scores) > SHOWN:
            near_top = scores >= np.partition(scores, -SHOWN)[-SHOWN]
            indices, scores = indices[near_top], scores[near_top]
        top = np.argsort(-scores, kind="stable")[:SHOWN]
        self._worst += zip(scores[top].tolist(), _describe(batch, scan, indices[top]), strict=True)
        self._worst = sorted(self._worst, key=lambda entry: -entry[0])[:SHOWN]
        if len(self._first) < SHOWN:
            self._first += _describe(batch, scan, collect(scan.failing, SHOWN)[0][: SHOWN - len(self._first)])
        last = np.sort(collect(scan.failing[::-1], SHOWN)[0])[-SHOWN:]
        self._last = (self._last + _describe(batch, scan, last))[-SHOWN:]
        if self._patterns is None:
            self._patterns = find_patterns(scan.actual, scan.expected)

        if len(found) == len(scan.failing):
            spots = np.concatenate([indices for indices, _ in found.values()])
            self._grow_box(batch, spots)
        else:
            self._box_is_whole = False
            probes = spread_indices(scan.actual.size, BLOCK)
            hit = measure(scan.rule, take_flat(scan.actual, probes), take_flat(scan.expected, probes)).mismatch
            spots = np.concatenate([probes[hit], *(indices[:1] for indices, _ in found.values())])
        self._spots_seen += scan.tally.mismatches
        self._spots.add(np.column_stack([self._rows + spots // width, (spots % width + 0.5) / width]))

    def _grow_box(self, batch: Batch, spots: Array) -> None:
        if batch.actual.ndim == 0:
            return
        points = batch.locate(spots)
        if self._box is not None and self._box.shape[1] != len(points):
            self._box_is_whole = False
            return
        corners = [points.min(axis=1), points.max(axis=1), *(() if self._box is None else self._box)]
        self._box = np.array([np.min(corners, axis=0), np.max(corners, axis=0)])

    def describe_extent(self) -> str | None:
        """Write the slice that holds every mismatch, if all were looked at and it narrows things down."""
        if self._box is None or not self._box_is_whole or self._spots_seen < 2:
            return None
        if 2 * math.prod((self._box[1] - self._box[0] + 1).tolist()) > self._rows * self._columns:
            return None
        return f"[{', '.join(str(low) if low == high else f'{low}:{high + 1}' for low, high in self._box.T)}]"

    def explain(self, rule: Rule) -> Explanation:
        a, e = self.pairs.join()
        worst = [mismatch for _, mismatch in self._worst]
        patterns = list(self._patterns or [])
        if any(_is_nan(each.actual) and _is_nan(each.expected) for each in worst + self._first):
            patterns.append("the reference has NaN there too: check the inputs, or set `nonfinite: match_all`")
        rows, columns = min(self._rows, _MAP_ROWS), min(self._columns, _MAP_COLUMNS)
        spots = self._spots.join()
        cells = np.histogram2d(spots[:, 0], spots[:, 1], bins=(rows, columns), range=((0, self._rows), (0, 1)))[0]
        counts, is_sampled = cells.astype(int).tolist(), len(spots) < self._spots_seen
        return Explanation(
            worst=worst,
            first=self._first,
            last=self._last,
            histogram=_build_histogram(measure(rule, a, e), sampled=self.pairs.stride > 1),
            error_map=ErrorMap(rows=self._rows, columns=self._columns, cells=counts, sampled=is_sampled),
            patterns=patterns,
        )


def _describe(batch: Batch, scan: Scan, indices: Array) -> list[Mismatch]:
    a, e = take_flat(scan.actual, indices), take_flat(scan.expected, indices)
    measured = measure(scan.rule, a, e)
    errors = measured.error if measured.unmatched is None else np.where(measured.unmatched, np.inf, measured.error)
    places = batch.locate(indices).T.tolist()
    columns = places, dtypes.widen(a).tolist(), dtypes.widen(e).tolist(), errors.tolist(), measured.bound.tolist()
    mismatches = []
    for at, x, y, error, bound in zip(*columns, strict=True):
        x, y = _make_storable(x, y)
        sample = at[0] if at and batch.counts_samples else None
        mismatches.append(Mismatch(index=at, sample=sample, actual=x, expected=y, error=error, bound=bound))
    return mismatches


def _make_storable(*pair: Any) -> list[Any]:
    if all(isinstance(each, str) for each in pair):
        return list(map(to_printable, shorten_to_difference(pair, _LONGEST_TEXT)))
    return [str(each).strip("()") if isinstance(each, complex) else each for each in pair]


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _build_histogram(measured: Measured, *, sampled: bool) -> Histogram:
    has_bound = bool(measured.bound.any())
    values = measured.score if has_bound else measured.error
    values = values[measured.error > 0]
    decades = np.ceil(np.log10(values))
    high = int(np.clip(decades.max(initial=1 if has_bound else -300), -300, 12)) if len(values) else 1
    low = max(int(decades.min(initial=0 if has_bound else high)), high - 9)
    counts = np.bincount((np.clip(decades, low, high) - low).astype(int), minlength=high - low + 1)
    nonfinite = 0 if measured.unmatched is None else int(measured.unmatched.sum())
    edges = [10.0**power for power in range(low - 1, high + 1)]
    edges[0] = edges[0] if decades.min(initial=low) >= low else 0.0
    edges[-1] = edges[-1] if decades.max(initial=high) <= high else math.inf
    return Histogram(
        of="error / bound" if has_bound else "error",
        edges=edges,
        counts=counts.tolist(),
        zeros=len(measured.error) - len(values) - nonfinite,
        nonfinite=nonfinite,
        sampled=sampled,
    )
