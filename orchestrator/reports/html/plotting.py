"""Work out the pictures: where a figure, its limit and its bound lie, and which cells are shaded."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.common.wording import format_beside, format_figure, format_number, format_percent
from orchestrator.records.explanations import ErrorMap
from orchestrator.records.results import Check, Margin


class Axis(NamedTuple):
    low: float
    high: float

    @classmethod
    def fit(cls, values: Sequence[float], *, from_zero: bool) -> "Axis":
        """Fit an axis to the values. Unless it starts at zero, it is as narrow as shows their distances."""
        finite = [float(each) for each in values if math.isfinite(each)] or [0.0]
        low, high = min(finite), max(finite)
        spread = high - low or abs(high) / 10 or 1
        start = low - spread / 2 if low < 0 else 0 if from_zero else max(low - spread / 2, 0)
        return cls(start, high + ((high - start) / 8 or 1))

    def place(self, value: float) -> float:
        """Return the value's place on the axis, from 0 to 100."""
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0
        return 100 if math.isnan(share) else round(100 * min(max(share, 0), 1), 1)


class MarginBar(NamedTuple):
    title: str
    about: str
    holds: bool
    is_floor: bool
    start: str  # Empty if the bar starts at zero.
    value_at: float
    limit_at: float
    bound_at: float | None


def build_bar(margin: Margin) -> MarginBar:
    value, limit, bound = margin.value, margin.limit, margin.bound
    judged = value if bound is None else bound
    show = format_percent if margin.is_share else format_figure if margin.holds else format_beside
    axis = Axis.fit([value, limit, judged], from_zero=not margin.is_floor)
    about = [] if bound is None else [f"confidence bound {show(bound, limit)}"]
    about.append(f"must be {'at least' if margin.is_floor else 'at most'} {show(limit, judged)}")
    about += _describe_distance(margin, judged)
    return MarginBar(
        f"{margin.figure}: {show(value, limit)}",
        " · ".join(about),
        margin.holds,
        margin.is_floor,
        show(axis.low, limit) if axis.low else "",
        axis.place(value),
        axis.place(limit),
        None if bound is None else axis.place(bound),
    )


def _describe_distance(margin: Margin, judged: float) -> list[str]:
    if judged == margin.limit or (margin.holds and math.isclose(judged, margin.limit)):
        return []
    if margin.holds and (judged < margin.limit) == margin.is_floor:
        return ["too noisy to tell, so it passes"]
    if not math.isfinite(gap := abs(judged - margin.limit)):
        return []
    distance = f"{format_number(100.0 * gap, 3)} points" if margin.is_share else format_number(gap, 3)
    return [f"{distance} to spare" if margin.holds else f"missed by {distance}"]


class Score(NamedTuple):
    name: str
    value: str
    at: float


def place_scores(check: Check) -> list[Score]:
    """Place a metric's value, the reference's and the bound on one axis. A lone value gives nothing."""
    figures = check.metrics
    if check.mode == "top_k" and figures.get("rows") and "reference_correct" in figures:
        values = {"model": figures["accuracy"], "reference": figures["reference_correct"] / figures["rows"]}
    elif {"value", "reference_value"} <= figures.keys():
        values = {"model": figures["value"], "reference": figures["reference_value"]}
    else:
        return []
    if (bound := _convert_bound(check, values["reference"])) is not None:
        values["bound"] = bound
    every = values.values()
    axis = Axis.fit([*every, 0.9 * values["reference"]], from_zero=False)  # A small gap should look small.
    return [Score(name, format_figure(value, *every), axis.place(value)) for name, value in values.items()]


def _convert_bound(check: Check, reference: float) -> float | None:
    """Return the bound as a value of the metric, even if it is relative to the reference."""
    figures = check.metrics
    if "lower_bound" in figures:
        return figures["lower_bound"] * (reference if "relative" in figures else 1)
    if "value_bound" in figures:
        return figures["value_bound"]
    if "relative_bound" in figures:
        return figures["relative_bound"] * reference
    if "drop_bound" in figures:
        return reference + figures["drop_bound"] * (1 if check.higher_is_better is False else -1)
    return None


def shade_cells(error_map: ErrorMap) -> dict[int, str]:
    """Draw an SVG path for each of four shades. Cells cover unequal numbers of elements, so it goes by density."""
    cells = error_map.cells
    heights = _count_per_part(error_map.rows, len(cells), offset=0)
    widths = _count_per_part(error_map.columns, len(cells[0]), offset=0.5)
    densities = {
        f"M{x} {y}h1v1h-1z": count / (heights[y] * widths[x])
        for y, row in enumerate(cells)
        for x, count in enumerate(row)
        if count
    }
    most, paths = max(densities.values(), default=1), defaultdict[int, str](str)
    for square, density in densities.items():
        paths[math.ceil(4 * density / most)] += square
    return paths


def _count_per_part(length: int, parts: int, offset: float) -> list[int]:
    """Count the places `offset`, 1 + `offset` and so on that lie in each of these equal parts of `length`."""
    starts = [math.ceil(length * i / parts - offset) for i in range(parts + 1)]
    return [max(end - start, 1) for start, end in itertools.pairwise(starts)]
