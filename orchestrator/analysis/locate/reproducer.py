"""A reproducer is a suite that fails by itself: the smallest part of both models that shows the error."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from orchestrator.analysis.locate.comparison import Comparison
from orchestrator.analysis.locate.probes.onnx_probe import OnnxProbe
from orchestrator.analysis.locate.probes.probe import Probe
from orchestrator.analysis.locate.work import REPRODUCER_FILES
from orchestrator.analysis.spread import Spread
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.execution.sides.restating import describe_side, render_suite
from orchestrator.records.analyses import Layer, Reproducer
from orchestrator.tensors.files.tensor_writer import write_tensors

SUITE, MODEL, REFERENCE, INPUTS, EXPECTED = REPRODUCER_FILES[:5]
HEADING = "# The bound is a tenth of the error that was found. To see it fail: orchestrator run suite.yaml\n"
_MOST_GROWTH = 50


def write_reproducer(folder: Path, comparison: Comparison, culprit: Layer) -> Reproducer | None:
    """A reference that is no ONNX graph, or has another layout, gives way to its stored values."""
    model, reference, name = comparison.model, comparison.reference, culprit.tensor
    if not isinstance(model, OnnxProbe) or not (found := _find_smallest_part(comparison, culprit)):
        return None
    (givens, outputs, spread), partner = found, comparison.pairs[name]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SUITE).write_text(HEADING)  # It comes first, since it shows that the other files are ours.
    exported = model.export(folder / MODEL, name, outputs[0], givens[0], {})
    fed = {key: givens[0][key] for key in exported.inputs}
    case = {"name": culprit.node, "model": MODEL, **describe_side(model.side)}
    if isinstance(reference, OnnxProbe) and partner.layout is None:
        renamed = {key: f"{key}.reference" for key, x in givens[1].items() if key in fed and not _is_same(fed[key], x)}
        taken = reference.export(folder / REFERENCE, partner.name, outputs[1], givens[1], renamed).inputs
        fed |= {renamed.get(key, key): givens[1][key] for key in taken}
        # The reference must inherit nothing.
        unset = dict.fromkeys(case.keys() & {"threads", "environment"})
        case["reference"] = unset | {"model": REFERENCE} | describe_side(reference.side)
    else:
        write_tensors(folder / EXPECTED, {name: outputs[1]})
        case["expected"] = {name: {"file": EXPECTED, "dtype": dtypes.name_of(outputs[1].dtype)}}
    case["inputs"] = {key: {"file": INPUTS, "dtype": dtypes.name_of(value.dtype)} for key, value in fed.items()}
    case["compare"] = {"mode": "tolerance", "atol": float(f"{spread.max_abs_error / 10:.2g}"), "check_dtype": False}
    (folder / SUITE).write_text(render_suite(HEADING, case, [model.side, reference.side]), encoding="utf-8")
    write_tensors(folder / INPUTS, fed)
    size = sum((folder / file).stat().st_size for file in REPRODUCER_FILES if (folder / file).exists())
    return Reproducer(suite=f"repro/{SUITE}", nodes=exported.nodes, bytes=size)


def _find_smallest_part(comparison: Comparison, culprit: Layer) -> tuple[list[Values], list[Array], Spread] | None:
    """Start from the culprit's own nodes, and take in those before them until the error shows."""
    name, partner = culprit.tensor, comparison.pairs[culprit.tensor]
    cuts = {each: other for each, other in comparison.pairs.items() if each != name}
    for _ in range(_MOST_GROWTH):
        theirs = {x for other in cuts.values() for x in (other.name, *other.copies)}
        givens = [
            _gather(comparison.model, name, comparison.select(cuts), cuts.keys()),
            _gather(comparison.reference, partner.name, comparison.theirs, theirs - {partner.name}),
        ]
        ((_, own),) = comparison.model.replay([name], givens[0])
        ((_, other),) = comparison.reference.replay([partner.name], givens[1])
        outputs = [own, partner.layout.apply(other) if partner.layout else other]
        spread = comparison.ruler.measure(*outputs)
        if spread.relative > 0 and spread.relative >= min(culprit.own_error / 10, 1):
            return givens, outputs, spread
        if cuts.keys().isdisjoint(givens[0]):
            break
        cuts = {each: other for each, other in cuts.items() if each not in givens[0]}
    return None


def _gather(probe: Probe, name: str, values: Mapping[str, Array], cuts: Collection[str]) -> Values:
    return {key: values[key] if key in cuts else probe.inputs[key] for key in probe.trace([name], cuts).read}


def _is_same(one: Array, other: Array) -> bool:
    return one.dtype == other.dtype and np.array_equal(one, other)
