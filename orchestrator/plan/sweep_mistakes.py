"""Refuse named sizes and layouts that can't work, and keys that don't go with a `sweep`."""

import math
from collections.abc import Iterator

from orchestrator import user_code
from orchestrator.checks.base import COMPARATORS
from orchestrator.common import dtypes
from orchestrator.common.layouts import LayoutName
from orchestrator.common.wording import format_shape, listing, suggest
from orchestrator.datasets.arrays import ArraysDataset
from orchestrator.plan.keys import Case
from orchestrator.plan.mistakes import Mistake, Route
from orchestrator.plan.sides import Sides
from orchestrator.plan.sweep_keys import SweepSpec
from orchestrator.runtimes.registry import RUNTIMES
from orchestrator.specs.tensor_specs import MOST_GENERATED_BYTES, TensorSpec


def find_sweep_mistakes(case: Case, sides: Sides) -> Iterator[Mistake]:
    for route, spec in _list_unusual_tensors(case):
        if spec.size_names and not (case.sweep and route[0] == "inputs"):
            advice = "only the `inputs` of a case with a `sweep` have sizes with names"
            yield Mistake((*route, "shape"), f"the size {spec.size_names[0]!r} is not a number; {advice}")
        if spec.layout and "inputs" not in route[:2]:
            yield Mistake((*route, "layout"), "only an input has a `layout`", at_key=True)
        elif spec.layout:
            yield from _refuse_layout(spec.layout, (*route, "layout"), sides)
    yield from _refuse_reruns(case, sides)
    if case.sweep:
        yield from _find_clashes(case, sides)
        for layout in case.sweep.layouts or ():
            yield from _refuse_layout(layout, ("sweep", "layouts"), sides)
    if case.sweep and isinstance(case.inputs, dict):
        yield from _check_sizes(case.sweep, case.inputs, sides)
        yield from _check_input_names(case, case.sweep, case.inputs)


def _list_unusual_tensors(case: Case) -> Iterator[tuple[Route, TensorSpec]]:
    """List the tensors that state a shape or a layout."""
    owners: list[tuple[Route, object]] = [((), case)]
    owners += [(("dataset",), case.dataset)] if isinstance(case.dataset, ArraysDataset) else []
    for start, owner in owners:
        for key in ("inputs", "expected", "actual", "labels"):
            stated = getattr(owner, key, None)
            for name, spec in stated.items() if isinstance(stated, dict) else [(None, stated)]:
                if isinstance(spec, TensorSpec) and (spec.shape or spec.layout):
                    yield (*start, key, *([] if name is None else [name])), spec


def _refuse_layout(layout: LayoutName, route: Route, sides: Sides) -> Iterator[Mistake]:
    """A runtime with no strides at all gets a doubt from the worker, which `allow_warnings` can accept."""
    runtime = sides.model and sides.model.runtime
    if runtime and len(taken := RUNTIMES[runtime].layouts) > 1 and layout not in taken:
        yield Mistake(route, f"runtime {runtime} has no layout {layout!r}; it has {listing(taken)}")


def _refuse_reruns(case: Case, sides: Sides) -> Iterator[Mistake]:
    runtime = sides.reference and sides.reference.runtime
    for i, check in enumerate(case.compare or ()):
        if runtime and not user_code.is_code(check.mode) and COMPARATORS[check.mode].needs_reruns:
            if not RUNTIMES[runtime].has_float64_twin():
                why = f"mode {check.name} runs the reference in float64, which `python` and `torch` can do"
                yield Mistake(("compare", i), f"{why}, and not {runtime}")
            elif case.generate:
                yield Mistake(("compare", i), f"mode {check.name} judges one call, and so can't go with `generate`")


def _find_clashes(case: Case, sides: Sides) -> Iterator[Mistake]:
    if not (case.dataset or (isinstance(case.inputs, dict) and case.inputs)):
        yield Mistake(("sweep",), "a `sweep` needs `inputs` by name, such as {x: {random: normal, shape: [n]}}", True)
    if sides.has_state:
        yield Mistake(("sweep",), "a sweep's trials are no stream, so its `state` can only be `reset`", True)
    if sides.reference and sides.reference.batch:
        yield Mistake(("reference", "batch"), "a `sweep` has no samples to regroup; remove `reference.batch`", True)


def _check_sizes(sweep: SweepSpec, inputs: dict[str, TensorSpec], sides: Sides) -> Iterator[Mistake]:
    used, highest = {name for spec in inputs.values() for name in spec.size_names}, sweep.highest
    for name, spec in inputs.items():
        if unknown := [size for size in spec.size_names if size not in highest]:
            message = f"the size {unknown[0]!r} is not among the sweep's `sizes`; {suggest(unknown[0], highest)}"
            yield Mistake(("inputs", name, "shape"), message)
            return
        shape = [highest[size] if isinstance(size, str) else abs(size) for size in spec.shape or ()]
        if math.prod(shape) * dtypes.parse(spec.dtype or "float32").itemsize > MOST_GENERATED_BYTES:
            why = f"at the highest sizes, {name!r} is {format_shape(shape)}"
            yield Mistake(("sweep", "sizes"), f"{why}, past the limit of 8 GiB for a generated tensor; lower them")
    is_open = any(x.is_generated and (x.shape is None or -1 in x.shape) for x in inputs.values())
    # Only a worker can see a model's own dynamic axes, and a Python function has none.
    if not is_open or all(side.runtime == "python" for side in (sides.model, sides.reference) if side):
        for name in (name for name in highest if name not in used):
            advice = suggest(name, used) if used else f"write it into one, as in `shape: [{name}]`"
            yield Mistake(("sweep", "sizes", name), f"no input's `shape` has the size {name!r}; {advice}", at_key=True)


def _check_input_names(case: Case, sweep: SweepSpec, inputs: dict[str, TensorSpec]) -> Iterator[Mistake]:
    named = {"only": [*sweep.only.layouts, *sweep.only.values] if sweep.only else []}
    named["in_place"] = [] if case.preprocess else [name for name in sweep.in_place if name not in (case.feed or ())]
    for key, names in named.items():
        for name in (name for name in dict.fromkeys(names) if name not in inputs):
            yield Mistake(("sweep", key), f"`{key}` names {name!r}, which is not an input; {suggest(name, inputs)}")
