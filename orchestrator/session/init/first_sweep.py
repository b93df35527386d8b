"""Write a case that sweeps a model's dynamic axes, since an export may have frozen the one size that it saw.

The sizes are those that the source runs on. The model has no say, so that one which can't take them is red.
"""

import math
import textwrap
from collections import defaultdict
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
    axes = _group_axes(data, by_name=True)
    sizes = _find_sizes(axes, data, sides, pool)
    if any(each is None for each in sizes.values()):  # Some exporters give each input's batch a name of its own.
        merged = _group_axes(data, by_name=False, among=[axis for axis in axes if sizes[axis.name] is None])
        if len(axes := [axis for axis in axes if sizes[axis.name]] + merged) < len(sizes):
            sizes = _find_sizes(axes, data, sides, pool)
    swept = [axis for axis in axes if sizes.get(axis.name)]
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


def _group_axes(data: FirstData, *, by_name: bool, among: list[_Axis] | None = None) -> list[_Axis]:
    """Axes go together by their names, and otherwise by their position and their made-up size."""
    wanted = among and {place for axis in among for place in axis.places}
    groups: defaultdict[object, list[Place]] = defaultdict(list)
    names: dict[object, str] = {}
    for name, each in data.inputs.items():
        for axis, size in enumerate(each.declared):
            if isinstance(size, int) or (wanted and (name, axis) not in wanted):
                continue
            key = size if by_name and size else (axis, each.spec["shape"][axis])
            groups[key].append((name, axis))
            own_name = f"{name}_{axis}" if name[:1].isidentifier() else f"axis_{len(groups)}"
            names.setdefault(key, size if size and size[0].isidentifier() else own_name)
    firsts = {key: places[0] for key, places in groups.items()}
    return [
        _Axis(names[key], data.inputs[name].spec["shape"][axis], groups[key]) for key, (name, axis) in firsts.items()
    ]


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


def _find_sizes(axes: list[_Axis], data: FirstData, sides: list[InspectedModel], pool: WorkerPool) -> dict[str, Any]:
    """Return each axis's sizes as a sweep states them, or None if it takes only its usual one."""
    if not axes:
        return {}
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

    working = {}
    for name, sizes in ranges.items():
        tried = sorted({usual[name], *list_awkward_sizes(sizes), *sizes[len(sizes) // 3 :][:1]})
        passed = [size for size, ran in zip(tried, try_sizes([usual | {name: x} for x in tried]), strict=True) if ran]
        working[name] = sizes if passed == tried else passed or [usual[name]]
    if not all(try_sizes([{name: sizes[end] for name, sizes in working.items()} for end in (0, -1)])):
        return dict.fromkeys(usual)
    return {
        name: [sizes[0], sizes[-1]] if isinstance(sizes, range) else {"values": sizes} if sizes[1:] else None
        for name, sizes in working.items()
    }
