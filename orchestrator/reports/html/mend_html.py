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

_LEAST_USED, _MOST_USED = 0.01, 1000  # A step beyond these shares of the allowance lies on the plot's edge.
_BETWEEN_LABELS = 12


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
        model=str(folder.absolute() / found.file_name),
    )


def _show_figure(margin: Margin, value: float) -> str:
    return (format_percent if margin.is_share else format_figure)(value, margin.limit)


def _lay_out(found: Mended) -> _Plot | None:
    """The figure goes by the logarithm of the allowance used, since a cosine of 0.2 would flatten all those near 1."""
    steps = [(step, step.margin) for step in found.steps if step.margin]
    if not steps:
        return None
    gate, sizes = steps[0][1], [step.bytes for step, _ in steps]
    losses = [math.log10(min(max(step.allowance_used, _LEAST_USED), _MOST_USED)) for step, _ in steps]
    down = Axis(min(*losses, -0.5), max(*losses, 0.5))
    across = Axis(min(sizes), max(sizes) if max(sizes) > min(sizes) else max(found.bytes.reference, min(sizes) + 1))

    def place(loss: float) -> float:
        return down.place(loss) if gate.is_floor else 100 - down.place(loss)

    dots = [_Dot(across.place(step.bytes), place(loss), step) for (step, _), loss in zip(steps, losses, strict=True)]
    figures = [(place(0), _show_figure(gate, gate.limit))]
    for dot, (_, margin) in sorted(zip(dots, steps, strict=True), key=lambda each: -abs(each[0].y - place(0))):
        if all(abs(dot.y - y) > _BETWEEN_LABELS for y, _ in figures):
            figures.append((dot.y, _show_figure(gate, margin.value)))
    return _Plot(gate.figure, dots, place(0), figures, [(across.place(x), mend_phrases.format_size(x)) for x in across])
