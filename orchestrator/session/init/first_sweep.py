"""Write a case that sweeps a model's dynamic axes, since an export may have frozen the one size that it saw.

The sizes are those that the source runs on. The model has no say, so that one which can't take them is red.
"""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from orchestrator.common.wording import listing, to_flow_yaml, to_one_line
from orchestrator.execution.inspection.trials import TrySizes
from orchestrator.execution.sweeps.schedule import list_awkward_sizes
from orchestrator.plan.keys import get_adapter
from orchestrator.runtimes.registry import RUNTIMES
from orchestrator.scheduler.pool import WorkerPool
from orchestrator.session.init.first_data import FirstData
from orchestrator.session.init.inspected_model import InspectedModel, build_init_task
from orchestrator.session.init.made_up_inputs import OPEN_SIZE, render_block
from orchestrator.session.init.trials import plan_sides

_MOST_ROWS, _LONGEST, _LONGEST_AMONG_MANY = 4, 130, 33
_MANY_ELEMENTS = 2**22
_TRIALS, _TRIALS_IF_LARGE = 30, 12
Place = tuple[str, int]  # An input, and one of its axes.


class _Axis(NamedTuple):
    """These places all have one size."""

    name: str
    usual: int
    places: list[Place]


def render_case(name: str, data: FirstData, sides: list[InspectedModel], keys: str, pool: WorkerPool) -> str:
    """Return the case with these further `keys`, a remark on why there is none, or nothing if no axis is open."""
    axes = _group_axes(data, by_position=True)
    swept, sizes = _select_free(axes, data, sides, pool)
    if swept != axes and (fewer := _group_axes(data, by_position=False)) != axes:  # Such as the sides of a square.
        together = _select_free(fewer, data, sides, pool)
        if _count_places(together[0]) > _count_places(swept):
            axes, (swept, sizes) = fewer, together
    stuck = to_one_line(listing(axis.name for axis in axes if axis not in swept))
    who = "its source" if len(sides) > 1 else "it"
    remark = f"\n  # Of the open axes, {who} runs on only one size of: {stuck}" if len(swept) < len(axes) else ""
    if not swept:
        return remark and f"{remark}\n"
    is_large = any(axis.usual > OPEN_SIZE for axis in swept)
    sweep = {
        "sizes": {axis.name: sizes[axis.name] for axis in swept},
        "trials": _TRIALS_IF_LARGE if is_large else _TRIALS,
    }
    if len(RUNTIMES[str(sides[0].side.runtime)].layouts) > 1:
        sweep["layouts"] = "c"
    inputs = render_block("inputs", {name: (spec, "") for name, spec in _name_sizes(data, swept).items()})
    body = textwrap.indent(inputs, "  ") + textwrap.indent(f"sweep: {to_flow_yaml(sweep)}\n{keys}", "    ")
    return f"{remark}\n  - name: {name}\n    description: An export may have frozen the one size that it saw.\n{body}"


def _group_axes(data: FirstData, *, by_position: bool) -> list[_Axis]:
    """Axes go together if they have one name, or one made-up size and perhaps position.

    Names can't tell axes apart, since some exporters give each input's batch a name of its own.
    """
    groups: list[tuple[set[object], _Axis]] = []
    for name, each in data.inputs.items():
        for position, size in enumerate(each.declared):
            if isinstance(size, int):
                continue
            usual = each.spec["shape"][position]
            marks: set[object] = {(usual, position * by_position), *filter(None, [size])}
            if (group := next((group for group in groups if group[0] & marks), None)) is None:
                names = size or "", f"{name}_{position}", f"axis_{len(groups)}"
                groups.append(group := (set(), _Axis(next(x for x in names if x[:1].isidentifier()), usual, [])))
            group[0].update(marks)
            group[1].places.append((name, position))
    return [axis for _, axis in groups]


def _count_places(axes: list[_Axis]) -> int:
    return sum(len(axis.places) for axis in axes)


def _select_free(
    axes: list[_Axis], data: FirstData, sides: list[InspectedModel], pool: WorkerPool
) -> tuple[list[_Axis], dict[str, Any]]:
    """Return the axes that take several sizes, and those sizes as a sweep states them."""
    working = _find_sizes(axes, data, sides, pool) if axes else {}
    # A size of 1 may work only because it is broadcast.
    free = [axis for axis in axes if set(working.get(axis.name, ())) - {1, axis.usual}]
    return free, {
        name: [sizes[0], sizes[-1]] if isinstance(sizes, range) else {"values": sizes}
        for name, sizes in working.items()
    }


def _name_sizes(data: FirstData, axes: list[_Axis]) -> dict[str, dict[str, Any]]:
    specs = {name: dict(each.spec) for name, each in data.inputs.items()}
    for axis in axes:
        for name, position in axis.places:
            spec = specs[name]
            spec["shape"] = [axis.name if i == position else size for i, size in enumerate(spec["shape"])]
            if spec.pop("values", None):  # Only a mask is written out.
                specs[name] = {"fill": 1, **spec}
    return specs


def _choose_range(axis: _Axis, longest: int) -> range:
    if axis.usual > OPEN_SIZE:
        return range(axis.usual // 2, axis.usual * 5 // 4 + 2)
    return range(1, (longest if axis.usual == OPEN_SIZE else max(axis.usual, _MOST_ROWS)) + 1)


def _find_sizes(
    axes: list[_Axis], data: FirstData, sides: list[InspectedModel], pool: WorkerPool
) -> dict[str, Sequence[int]]:
    """Return the sizes that each axis takes, or nothing if those don't work together."""
    usual = {axis.name: axis.usual for axis in axes}
    specs = _name_sizes(data, axes)
    ranges = {axis.name: _choose_range(axis, _LONGEST) for axis in axes}
    shapes = ([ranges[x][-1] if isinstance(x, str) else x for x in spec.get("shape", ())] for spec in specs.values())
    if max(map(math.prod, shapes)) > _MANY_ELEMENTS:
        ranges = {axis.name: _choose_range(axis, _LONGEST_AMONG_MANY) for axis in axes}
    plan = plan_sides(sides, data) | {
        "inputs": get_adapter("inputs").validate_python(specs),
        "sweep": get_adapter("sweep").validate_python({"sizes": usual}),
    }

    def try_sizes(trials: list[dict[str, int]]) -> list[bool]:
        outcome = pool.perform(TrySizes(trials), build_init_task(**plan))
        return [False] * len(trials) if outcome.findings.fault else outcome.read_result()

    working: dict[str, Sequence[int]] = {}
    for name, sizes in ranges.items():
        tried = sorted({usual[name], *list_awkward_sizes(sizes), *sizes[len(sizes) // 3 :][:1]})
        passed = [size for size, ran in zip(tried, try_sizes([usual | {name: x} for x in tried]), strict=True) if ran]
        working[name] = sizes if passed == tried else passed or [usual[name]]
    together = [{name: sizes[end] for name, sizes in working.items()} for end in (0, -1)]
    together.append({name: sizes[-1 - i % len(sizes)] for i, (name, sizes) in enumerate(working.items())})
    return working if all(try_sizes(together)) else {}
