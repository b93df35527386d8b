"""Render `locate.html`: the culprit, and a plot of error against depth."""

import math
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from orchestrator.records.analyses import Layer, Located
from orchestrator.reports.html import templating

_LOWEST, _HIGHEST = -9, 1  # Powers of ten on the plot; errors beyond lie on its edges.
_RANKED = 25
_PLACE_FOR_THE_LINK = re.compile(r"(?<=<!--locate-->).*?(?=<!--/locate-->)", re.DOTALL)


class _Dot(NamedTuple):
    """Its places are in percent of the plot, from the top left."""

    x: float
    y: float
    own: float
    layer: Layer


def render(found: Located, folder: Path) -> Iterator[str]:
    step = 100 / max(len(found.layers), 1)
    points = [
        _Dot(round((layer.depth + 0.5) * step, 2), _scale_error(layer.error), _scale_error(layer.own_error), layer)
        for layer in found.layers
    ]
    # Shape arithmetic stays exact after a fault, and would drag the line to the floor and back.
    first = next((i for i, point in enumerate(points) if point.layer.error), len(points))
    line = [point for i, point in enumerate(points) if i < first or point.layer.error]
    ticks = [(f"1e{power}", _scale_error(10.0**power)) for power in range(_LOWEST + 1, _HIGHEST + 1, 2)]
    page = templating.get_environment().get_template("locate.html")
    return page.generate(
        found=found,
        has_summary=(folder / "summary.html").is_file(),
        # The path is absolute, so that the command runs from any folder.
        command=found.repro and shlex.join(["orchestrator", "run", str(folder.absolute() / found.repro.suite)]),
        points=points,
        line=line,
        ticks=ticks,
        ranked=found.rank_layers()[:_RANKED],
    )


def set_link(summary: str, found: Located | None) -> str:
    """Edit the link in a summary. It isn't rendered again, since only its own run knew which templates to use."""
    link = templating.get_environment().get_template("locate_link.html").render(found=found) if found else ""
    return _PLACE_FOR_THE_LINK.sub(lambda _: link, summary, count=1)


def _scale_error(error: float) -> float:
    power = min(max(math.log10(error) if error else _LOWEST, _LOWEST), _HIGHEST)
    return round(100 * (_HIGHEST - power) / (_HIGHEST - _LOWEST), 1)
