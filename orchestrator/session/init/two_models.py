"""Write a suite that compares a converted model with its source."""

import dataclasses
from typing import Any

from orchestrator.common import dtypes
from orchestrator.common.wording import to_flow_yaml, to_one_line
from orchestrator.execution.inspection import TryBothSides
from orchestrator.plan.keys import get_adapter
from orchestrator.scheduler.pool import WorkerPool
from orchestrator.session.init.inspected_model import ALLOW_WIDENED, HEADING, InspectedModel, build_init_task
from orchestrator.session.init.made_up_inputs import MadeUpInput, make_up_inputs, render_block, render_inputs
from orchestrator.tensors.matching import Match, match_tensors
from orchestrator.tensors.plain.signature import TensorInfo, undo_transpose

_NEXT_STEPS = """
  # To gate on speed:
  # - name: no-slower-than-its-source
  #   benchmark: {max_ratio: 1.1}
"""


def render_suite(model: InspectedModel, reference: InspectedModel, pool: WorkerPool) -> str:
    matches = match_tensors(model.required, _list_offered_inputs(reference, model))
    inputs = _make_up_shared_inputs(model, reference, matches)
    feed = {name: each for name, each in matches.items() if each.as_feed() != name}
    is_half = model.is_widened or reference.is_widened
    outputs, same_dtypes = _match_outputs(model, reference, feed, inputs, pool)
    bound = "1e-2" if is_half else "1e-3"
    dtype_rule = "" if same_dtypes else ", check_dtype: false"
    return "".join(
        [
            HEADING,
            f"name: {to_flow_yaml(model.stem)}\n\ndefaults:\n",
            *(f"  {key}: {to_flow_yaml(value)}\n" for key, value in _build_keys(model).items()),
            f"  reference: {to_flow_yaml(_build_keys(reference, beside=model))}\n",
            render_inputs(inputs),
            render_block("feed", {name: (each.as_feed(), _describe_guess(each)) for name, each in feed.items()}),
            outputs,
            ALLOW_WIDENED if model.hides_overflows else "",
            f"  compare: {{mode: tolerance, atol: {bound}, rtol: {bound}{dtype_rule}}}",
            "  # a guess: `orchestrator calibrate` measures one\n",
            "\ncases:\n  - name: matches-its-source\n",
            _NEXT_STEPS,
        ]
    )


def _make_up_shared_inputs(
    model: InspectedModel, reference: InspectedModel, matches: dict[str, Match]
) -> dict[str, MadeUpInput]:
    """Return the inputs, and drop from `matches` the conversions that they make needless."""
    inputs = make_up_inputs(_describe_data(model, reference, matches))
    for name, found in matches.items():
        # Fractions don't fit integers. Data that states no dtype takes the model's, and then the reference's.
        if found.dtype and dtypes.kind_of(dtypes.parse(found.dtype)) == "int":
            matches[name], spec = found._replace(dtype=None), inputs[found.source].spec
            if dtypes.kind_of(dtypes.parse(spec.pop("dtype", found.dtype))) == "float":
                whole = {"random": "uniform", "low": 1, "high": 100, "shape": spec["shape"]}
                inputs[found.source] = MadeUpInput(whole, "a guess: both sides get these whole numbers, unscaled")
    if reference.inputs:
        of_the_reference = {info.name for info in reference.required}
        for name in inputs.keys() - {each.source for each in matches.values()}:
            taker = "reference" if name in of_the_reference else "model"
            inputs[name] = inputs[name]._replace(remark=f"only the {taker} takes this: check its value")
    return inputs


def _list_offered_inputs(reference: InspectedModel, model: InspectedModel) -> list[TensorInfo]:
    """An optional input counts if the model has one of its name, or if all are optional, as in Hugging Face's."""
    names = {info.name for info in model.inputs}
    return [info for info in reference.inputs if info.required or info.name in names or not reference.required]


def _describe_data(model: InspectedModel, reference: InspectedModel, matches: dict[str, Match]) -> list[TensorInfo]:
    """Describe the data as the reference takes it, with what only the model settles."""
    takers = {matches[info.name].source: info for info in model.required if info.name in matches}
    data = []
    for info in reference.inputs:
        if taker := takers.get(info.name):
            data.append(_settle(info, taker, matches[taker.name].transpose))
        elif info.required:
            data.append(info)
    return data + [info for info in model.required if info.name not in matches]


def _settle(info: TensorInfo, taker: TensorInfo, order: list[int] | None) -> TensorInfo:
    shape = taker.shape
    if shape is not None and order is not None:
        shape = undo_transpose(shape, order)
    if info.shape is not None and shape is not None and len(shape) == len(info.shape):
        pairs = zip(info.shape, shape, strict=True)
        shape = tuple(b if isinstance(b, int) and not isinstance(a, int) else a for a, b in pairs)
    elif info.shape is not None:
        shape = info.shape
    dtype = taker.dtype if info.dtype is None else info.dtype
    return dataclasses.replace(info, dtype=dtype, shape=shape, container=info.container or taker.container)


def _choose_options(model: InspectedModel) -> dict[str, Any]:
    return {"round_float16": True} if model.is_widened and model.side.runtime == "onnxruntime" else {}


def _build_keys(model: InspectedModel, beside: InspectedModel | None = None) -> dict[str, Any]:
    """A reference states what it would otherwise inherit from the model `beside` it."""
    keys: dict[str, Any] = {"model": model.path}
    if model.names_runtime or (beside and beside.names_runtime):
        keys["runtime"] = model.side.runtime
    if _choose_options(model) or (beside and _choose_options(beside)):
        keys["options"] = _choose_options(model)
    return keys


def _match_outputs(
    model: InspectedModel,
    reference: InspectedModel,
    feed: dict[str, Match],
    inputs: dict[str, MadeUpInput],
    pool: WorkerPool,
) -> tuple[str, bool]:
    """Return `rename` and `unchecked`, from a trial run, and whether the outputs that pair have the same dtypes."""
    stated = get_adapter("feed").validate_python({name: each.as_feed() for name, each in feed.items()})
    task = build_init_task(
        model=model.side.model_copy(update={"feed": stated}),
        reference=reference.side,
        inputs=get_adapter("inputs").validate_python({name: each.spec for name, each in inputs.items()}),
    )
    outcome = pool.perform(TryBothSides(), task)
    if fault := outcome.findings.fault:
        return f"  # A trial run failed, so outputs aren't matched: {to_one_line(fault.message, 400)}\n", True
    own, theirs = outcome.read_result()
    matches = match_tensors(own, theirs)
    if len(own) == len(theirs) == 1 and not matches:
        return "", True
    paired = {*matches, *(each.source for each in matches.values())}
    needs_names = len(own) > 1 or len(theirs) > 1
    rename = {}
    for name, each in matches.items():
        if each.source != name and (needs_names or each.transpose):
            axes = "; its axes differ too, which a `postprocess` can mend" if each.transpose else ""
            rename[name] = each.source, _describe_guess(each) + axes
    extra, lost = ([info.name for info in side if matches and info.name not in paired] for side in (own, theirs))
    unchecked = ""
    if lost:  # That may be the very fault, so the case fails until the user says otherwise.
        unchecked = f"  # unchecked: {to_flow_yaml(extra + lost)}  # these found no match: uncomment if that is meant\n"
    elif extra:
        unchecked = f"  unchecked: {to_flow_yaml(extra)}  # a guess: the reference has nothing like these\n"
    return render_block("rename", rename) + unchecked, not any(each.dtype for each in matches.values())


def _describe_guess(found: Match) -> str:
    if found.clue != "name":
        return f"a guess, by {found.clue}"
    return "the order of axes is a guess" if found.transpose else ""
