"""A reproducer is a suite that fails by itself: the smallest part of both models that shows the error."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.analysis.locate.probe import Probe
from orchestrator.analysis.spread import measure_spread
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.masking import keep_secret, mask_stated
from orchestrator.common.wording import escape_variables
from orchestrator.records.analyses import Layer, Reproducer
from orchestrator.tensors.files.tensor_writer import write_tensors

FILES = ("suite.yaml", "model.onnx", "reference.onnx", "inputs.npz", "model.onnx.data", "reference.onnx.data")
HEADING = "# The bound is a tenth of the error that was found. To see it fail: orchestrator run suite.yaml\n"


def write_reproducer(
    folder: Path, model: Probe, reference: Probe, culprit: Layer, layers: list[Layer]
) -> Reproducer | None:
    """Start from the culprit's own nodes, and take in those before them until the error shows."""
    name, sides = culprit.tensor, (model, reference)
    cuts = {layer.tensor for layer in layers} - {name}
    while True:
        reads = [side.trace([name], cuts).read for side in sides]
        read = {*reads[0], *reads[1]}
        shared = reference.capture(sorted(read & cuts))
        own = model.capture(list(shared))
        givens = [{key: np.asarray(x, own[key].dtype) for key, x in shared.items()}, shared]
        givens = [
            given | {key: side.inputs[key] for key in keys if key in side.inputs}
            for side, given, keys in zip(sides, givens, reads, strict=True)
        ]
        outputs = [side.replay([name], given)[name] for side, given in zip(sides, givens, strict=True)]
        spread = measure_spread(*outputs)
        if spread.relative > 0 and spread.relative >= min(culprit.own_error / 10, 1):
            break
        if not read & cuts:
            return None
        cuts -= read
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "suite.yaml").write_text(HEADING)  # It comes first, since it shows that the other files are ours.
    exported = model.export(folder / FILES[1], name, outputs[0], givens[0], {})
    fed = {key: givens[0][key] for key in exported.inputs}
    renamed = {key: f"{key}.reference" for key, x in givens[1].items() if key in fed and not _is_same(fed[key], x)}
    taken = reference.export(folder / FILES[2], name, outputs[1], givens[1], renamed).inputs
    fed |= {renamed.get(key, key): givens[1][key] for key in taken}
    check = {"mode": "tolerance", "atol": float(f"{spread.max_abs_error / 10:.2g}"), "check_dtype": False}
    inputs = {key: {"file": "inputs.npz", "dtype": dtypes.name_of(value.dtype)} for key, value in fed.items()}
    (folder / "suite.yaml").write_text(_render_suite(culprit, model, reference, inputs, check), encoding="utf-8")
    write_tensors(folder / "inputs.npz", fed)
    size = sum((folder / file).stat().st_size for file in FILES if (folder / file).exists())
    return Reproducer(suite="repro/suite.yaml", nodes=exported.nodes, bytes=size)


def _is_same(one: Array, other: Array) -> bool:
    return one.dtype == other.dtype and np.array_equal(one, other)


def _render_suite(culprit: Layer, model: Probe, reference: Probe, inputs: dict[str, Any], check: dict[str, Any]) -> str:
    environments = [probe.side.plan.environment for probe in (model, reference) if probe.side.plan.environment]

    def build_keys(probe: Probe, file: str) -> dict[str, Any]:
        spec, runtime = probe.side.plan, probe.side.loaded.runtime_name
        keys: dict[str, Any] = {"model": file, "runtime": runtime, "device": spec.device, "options": spec.options}
        if environments:  # The reference must not inherit the model's.
            keys["environment"] = spec.environment and spec.environment.model_dump(exclude_unset=True)
        return keys

    case = {
        "name": culprit.node,
        **build_keys(model, FILES[1]),
        "inputs": inputs,
        "reference": build_keys(reference, FILES[2]),
        "compare": check,
    }
    # A side's variable may also have come from our own environment, by way of `--var`.
    stated = {value for environment in environments for value in environment.variables.values()}
    for name, value in os.environ.items():
        if value in stated:
            keep_secret(name, value)
    body = "\n    ".join(f"{key}: {json.dumps(value)}" for key, value in mask_stated(case).items())
    return f"{HEADING}name: repro\ncases:\n  - {escape_variables(body)}\n"
