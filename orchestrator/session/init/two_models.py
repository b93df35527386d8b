"""Write a suite that compares a converted model with its source."""

import dataclasses
import itertools
import re
import textwrap
from typing import Any, NamedTuple

from orchestrator.common import dtypes
from orchestrator.common.wording import to_flow_yaml
from orchestrator.scheduler.pool import WorkerPool
from orchestrator.session.init import first_sweep
from orchestrator.session.init.first_data import FirstData, offer_pictures, offer_processed_data
from orchestrator.session.init.first_limits import choose_checks, choose_sweep_checks
from orchestrator.session.init.inspected_model import ALLOW_WIDENED, HEADING, InspectedModel
from orchestrator.session.init.made_up_inputs import (
    describe_guess,
    list_row_counts,
    make_up_inputs,
    render_block,
    render_feed,
)
from orchestrator.session.init.trials import FirstRun, try_data
from orchestrator.tensors.matching import Match, match_tensors
from orchestrator.tensors.plain.signature import TensorInfo, undo_transpose

# A checkpoint gives these beside its answer, and exporters leave them out.
_INNER_OUTPUTS = re.compile("hidden_state|attentions|pooler_output|extract_features|^(intermediate|init|enc)_")
_NEXT_STEPS = """
  # To gate on speed:
  # - name: no-slower-than-its-source
  #   benchmark: {max_ratio: 1.1}
"""


class _PairedOutputs(NamedTuple):
    rename: dict[str, tuple[str, str]]  # Each has a remark.
    unchecked: list[str]
    lost: list[str]  # The model lacks these, which may be the very fault.
    same_dtypes: bool = True


def render_suite(model: InspectedModel, reference: InspectedModel, pool: WorkerPool) -> str:
    sides = [model, reference]
    made_up = (_make_up_shared_data(model, reference, rows) for rows in list_row_counts(sides))
    run = try_data(sides, itertools.chain(offer_processed_data(sides, pool), offer_pictures(sides), made_up), pool)
    paired = _match_outputs(run.outputs[0], run.outputs[1], reference) if run.outputs else _PairedOutputs({}, [], [])
    rename = {name: source for name, (source, _) in paired.rename.items()}
    measured = run.measure_outputs(sides, pool, rename=rename, unchecked=paired.unchecked + paired.lost)
    checks = choose_checks(measured, sides, same_dtypes=paired.same_dtypes)
    sweep_keys = choose_sweep_checks(measured, sides, hides_overflows=model.hides_overflows)
    suite = "".join(
        [
            HEADING,
            f"name: {to_flow_yaml(model.stem)}\n\ndefaults:\n",
            *(f"  {key}: {to_flow_yaml(value)}\n" for key, value in _build_keys(model).items()),
            f"  reference: {to_flow_yaml(_build_reference(model, reference, run.data))}\n",
            run.remarks + run.data.text,
            render_feed(run.data.feeds[0]),
            render_block("rename", paired.rename),
            _render_unchecked(paired.unchecked, paired.lost),
            ALLOW_WIDENED if model.hides_overflows else "",
            textwrap.indent(checks, "  "),
            "\ncases:\n  - name: matches-its-source\n",
            _render_sweep(model, reference, run, sweep_keys, pool),
            _NEXT_STEPS,
        ]
    )
    return run.require_success(suite)


def _build_reference(model: InspectedModel, reference: InspectedModel, data: FirstData) -> dict[str, Any]:
    feed = {name: each.as_feed() for name, each in data.feeds[1].items()}
    return _build_keys(reference, beside=model) | ({"feed": feed} if feed else {})


def _render_sweep(model: InspectedModel, reference: InspectedModel, run: FirstRun, keys: str, pool: WorkerPool) -> str:
    """A limit on noise that was measured on pictures or clips says nothing of random tensors."""
    data = run.data
    if run.fault or not (data.inputs or (model.is_float32 and reference.is_float32)):
        return ""
    if not data.inputs:
        data = _make_up_shared_data(model, reference, 1)
        feed = {name: each.as_feed() for name, each in data.feeds[0].items()}
        keys += f"dataset: null\nfeed: {to_flow_yaml(feed or None)}\n"
        keys += f"reference: {to_flow_yaml(_build_reference(model, reference, data))}\n"
    return first_sweep.render_case("matches-in-other-shapes", data, [model, reference], keys, pool)


def _render_unchecked(unchecked: list[str], lost: list[str]) -> str:
    if lost:  # The case fails until the user says otherwise.
        return f"  # unchecked: {to_flow_yaml(unchecked + lost)}  # these found no match: uncomment if that is meant\n"
    remark = "a guess: the other side has nothing quite like these"
    return f"  unchecked: {to_flow_yaml(unchecked)}  # {remark}\n" if unchecked else ""


def _make_up_shared_data(model: InspectedModel, reference: InspectedModel, rows: int) -> FirstData:
    matches = match_tensors(model.required, _list_offered_inputs(reference, model))
    inputs = make_up_inputs(_describe_data(model, reference, matches), [model, reference], rows)
    for name, found in matches.items():
        # Fractions don't fit integers. Data that states no dtype takes the model's, and then the reference's.
        if found.dtype and dtypes.kind_of(dtypes.parse(found.dtype)) == "int":
            matches[name], spec = found._replace(dtype=None), inputs[found.source].spec
            if dtypes.kind_of(dtypes.parse(spec.pop("dtype", found.dtype))) == "float":
                whole = {"random": "uniform", "low": 1, "high": 100, "shape": spec["shape"]}
                remark = "a guess: both sides get these whole numbers, unscaled"
                inputs[found.source] = inputs[found.source]._replace(spec=whole, remark=remark)
    if reference.inputs:
        of_the_reference = {info.name for info in reference.required}
        for name in inputs.keys() - {each.source for each in matches.values()}:
            taker = "reference" if name in of_the_reference else "model"
            inputs[name] = inputs[name]._replace(remark=f"only the {taker} takes this: check its value")
    return FirstData.of_inputs(inputs, [{name: x for name, x in matches.items() if x.as_feed() != name}, {}])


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
    keys = model.keys
    if beside and beside.names_runtime:
        keys["runtime"] = model.side.runtime
    if _choose_options(model) or (beside and _choose_options(beside)):
        keys["options"] = _choose_options(model)
    return keys


def _match_outputs(own: list[TensorInfo], theirs: list[TensorInfo], reference: InspectedModel) -> _PairedOutputs:
    matches = match_tensors(own, theirs)
    paired = {*matches, *(each.source for each in matches.values())}
    needs_names = len(own) > 1 or len(theirs) > 1
    rename = {}
    for name, each in matches.items():
        if each.source != name and (needs_names or each.transpose):
            axes = "; its axes differ too, which a `postprocess` can mend" if each.transpose else ""
            rename[name] = each.source, describe_guess(each) + axes
    extra, lost = ([info.name for info in side if matches and info.name not in paired] for side in (own, theirs))
    inner = [name for name in lost if reference.is_checkpoint and _INNER_OUTPUTS.search(name)]
    same_dtypes = not any(each.dtype for each in matches.values())
    return _PairedOutputs(rename, extra + inner, [name for name in lost if name not in inner], same_dtypes)
