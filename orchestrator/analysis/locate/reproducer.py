"""A suite that fails by itself: the smallest part of both graphs that shows the error, with its inputs."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.analysis.locate.graph import save, value_info
from orchestrator.analysis.locate.probe import Probe, spread_between
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Values
from orchestrator.common.masking import keep_secret, mask_stated
from orchestrator.common.wording import escape_variables
from orchestrator.records.analyses import Layer, Reproducer
from orchestrator.tensors.files.tensor_writer import write_tensors

FILES = ("suite.yaml", "model.onnx", "reference.onnx", "inputs.npz", "model.onnx.data", "reference.onnx.data")
HEADING = "# The bound is a tenth of the error that was found. To see it fail: orchestrator run suite.yaml\n"


def write_reproducer(
    folder: Path, model: Probe, reference: Probe, culprit: Layer, layers: list[Layer]
) -> Reproducer | None:
    """Starts from the culprit's own nodes, and takes in those before them until the error shows."""
    name, sides = culprit.tensor, (model, reference)
    cuts = {layer.tensor for layer in layers} - {name}
    while True:
        reads = [side.graph.nodes_for([name], cuts)[1] for side in sides]
        read = {*reads[0], *reads[1]}
        shared = reference.tensors(sorted(read & cuts))
        own = model.tensors(list(shared))
        givens = [{key: np.asarray(x, own[key].dtype) for key, x in shared.items()}, shared]
        fed: Values = {}
        parts = [
            _standalone(side, name, given | {key: side.inputs[key] for key in keys if key in side.inputs}, fed)
            for side, given, keys in zip(sides, givens, reads, strict=True)
        ]
        outputs = [side.run(part, fed)[name] for side, part in zip(sides, parts, strict=True)]
        spread = spread_between(*outputs)
        if spread.relative > 0 and spread.relative >= min(culprit.own_error / 10, 1):
            break
        if not read & cuts:
            return None
        cuts -= read
    folder.mkdir(parents=True, exist_ok=True)
    check = {"mode": "tolerance", "atol": float(f"{spread.max_abs_error / 10:.2g}"), "check_dtype": False}
    inputs = {key: {"file": "inputs.npz", "dtype": dtypes.name_of(value.dtype)} for key, value in fed.items()}
    (folder / "suite.yaml").write_text(_suite(culprit, model, reference, inputs, check), encoding="utf-8")
    for part, output, file in zip(parts, outputs, FILES[1:3], strict=True):
        part.graph.output[0].CopyFrom(value_info(name, output))
        save(part, folder / file)
    write_tensors(folder / "inputs.npz", fed)
    size = sum((folder / file).stat().st_size for file in FILES if (folder / file).exists())
    return Reproducer(suite="repro/suite.yaml", nodes=len(parts[0].graph.node), bytes=size)


def _standalone(side: Probe, name: str, given: Values, fed: Values) -> Any:
    """Adds its inputs to `fed`, under new names where the other side's of the same name differ."""
    import onnx

    part = side.graph.part([name], given)
    for declared in part.graph.input:
        key = outer = declared.name
        if key not in given:  # An optional one.
            continue
        if key in fed and not (fed[key].dtype == given[key].dtype and np.array_equal(fed[key], given[key])):
            declared.name = outer = f"{key}.{side.side.role}"
            part.graph.node.insert(0, onnx.helper.make_node("Identity", [outer], [key]))
        fed[outer] = given[key]
    return part


def _suite(culprit: Layer, model: Probe, reference: Probe, inputs: dict[str, Any], check: dict[str, Any]) -> str:
    is_far = model.side.plan.environment or reference.side.plan.environment

    def keys(probe: Probe, file: str) -> dict[str, Any]:
        spec = probe.side.plan
        return {
            "model": file,
            "runtime": probe.side.loaded.used.runtime,
            "device": spec.device,
            "options": spec.options,
            **({"environment": spec.environment and spec.environment.model_dump(exclude_unset=True)} if is_far else {}),
        }

    case = {
        "name": culprit.node,
        **keys(model, FILES[1]),
        "inputs": inputs,
        "reference": keys(reference, FILES[2]),
        "compare": check,
    }
    _keep_variables_secret([model, reference])
    body = "\n    ".join(f"{key}: {json.dumps(value)}" for key, value in mask_stated(case).items())
    return f"{HEADING}name: repro\ncases:\n  - {escape_variables(body)}\n"


def _keep_variables_secret(sides: list[Probe]) -> None:
    """A side's variable may also have come from our own environment by way of `--var`."""
    environments = filter(None, (each.side.plan.environment for each in sides))
    stated = {value for environment in environments for value in environment.variables.values()}
    for name, value in os.environ.items():
        if value in stated:
            keep_secret(name, value)
