"""Render `mend.html`: the gate's figure against the size at each step, and what each kept unit is worth."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from orchestrator.common.wording import format_figure, format_percent
from orchestrator.records.analyses import Mended, MendStep
from orchestrator.records.results import Margin
from orchestrator.reports import mend_phrases
from orchestrator.reports.html import templating
from orchestrator.reports.html.plotting import Axis


class _Dot(NamedTuple):
    """Its place is in percent of the plot, from the top left."""

    x: float
    y: float
    step: MendStep


class _Plot(NamedTuple):
    figure: str
    dots: list[_Dot]
    limit_at: float
    figures: list[tuple[float, str]]  # These are the axes' labels, each with its place.
    sizes: list[tuple[float, str]]


def render(found: Mended, folder: Path) -> Iterator[str]:
    page = templating.get_environment().get_template("mend.html")
    return page.generate(
        found=found,
        wording=mend_phrases,
        plot=_lay_out(found),
        show_figure=_show_figure,
        model=str(folder.absolute() / "mended.onnx"),
    )


def _show_figure(margin: Margin, value: float) -> str:
    return (format_percent if margin.is_share else format_figure)(value, margin.limit)


def _lay_out(found: Mended) -> _Plot | None:
    steps = [(step, step.margin) for step in found.steps if step.margin]
    if not steps:
        return None
    gate, sizes = steps[0][1], [step.bytes for step, _ in steps]
    values = [gate.limit, *(margin.value for _, margin in steps if math.isfinite(margin.value))]
    down = Axis(min(values), max(values)) if min(values) < max(values) else Axis(gate.limit - 1, gate.limit + 1)
    across = Axis(min(sizes), max(sizes) if max(sizes) > min(sizes) else max(found.bytes.reference, min(sizes) + 1))
    worst = -math.inf if gate.is_floor else math.inf
    dots = [
        _Dot(across.place(step.bytes), 100 - down.place(worst if math.isnan(margin.value) else margin.value), step)
        for step, margin in steps
    ]
    limit_at = 100 - down.place(gate.limit)
    ends = [(100 - down.place(value), _show_figure(gate, value)) for value in down]
    figures = [(limit_at, _show_figure(gate, gate.limit)), *(end for end in ends if abs(end[0] - limit_at) > 7)]
    return _Plot(gate.figure, dots, limit_at, figures, [(across.place(x), mend_phrases.format_size(x)) for x in across])
