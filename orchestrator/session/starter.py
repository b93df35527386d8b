"""`init`: a first suite for a model, from its signature."""

import json
import re
from pathlib import Path

from pydantic import ValidationError

from orchestrator import dtypes, user_code
from orchestrator.data.paths import is_on_hub
from orchestrator.errors import UsageError
from orchestrator.execution.inspection import SIGNATURE, Input, RequiredInputs
from orchestrator.execution.task import Task
from orchestrator.plan.encoding import encode
from orchestrator.plan.keys import adapter
from orchestrator.plan.mistakes import explain
from orchestrator.plan.plans import SidePlan
from orchestrator.runtimes.base import RUNTIMES, default_runtime
from orchestrator.session.worker_tasks import Workers
from orchestrator.wording import one_line

_OPEN_SIZES = 1, 16  # For the first axis, and for any other.
_OPEN_IMAGE_SIDE = 224


def starter_suite(model: str, runtime: str | None) -> str:
    try:
        located = adapter("model").validate_python(model, context=_located)
    except ValidationError as error:
        raise UsageError(f"{model}: {next(explain(error, str, model)).message}") from None
    name = runtime or default_runtime(model)
    if runtime is None and not RUNTIMES[name].is_installed() and model.lower().endswith(".onnx"):
        name = runtime = "onnx"
    RUNTIMES[name]
    plan = {"model": encode("model", SidePlan(model=located, runtime=name))}
    (findings,) = Workers().perform([Task("init", plan, str(Path.cwd()), SIGNATURE, devices=["cpu"])])
    if findings.fault:
        raise UsageError(findings.fault.message)
    required = RequiredInputs.model_validate(findings.payload).inputs
    sizes: dict[str, int] = {}  # A named dimension has one size wherever it stands.
    inputs = [f"    {_quoted_key(each.name)}: {_tensor(each, sizes)}\n" for each in required]
    stem = model.rpartition(":")[2] if user_code.is_code(model) else Path(model).stem
    variant = next(iter(RUNTIMES[name].honest_options), None)
    return "".join(
        [
            "# Save this in the folder where you ran `init`, as paths are relative. Then, here and in CI:\n",
            "#   orchestrator run FILE --strict\n",
            "# With --strict a warning fails its case, unless `allow_warnings` lists its code.\n",
            f"name: {_quoted(stem)}\n\ndefaults:\n  model: {_quoted(model)}\n",
            f"  runtime: {name}\n" if runtime else "",
            "  # Made-up inputs are a start. Real ones, from a file or a `dataset`, find more.\n",
            "  inputs:\n" if inputs else "  inputs: {}\n",
            *inputs,
            _CASES,
            _VARIANT.format(options=json.dumps(variant).replace('"', "")) if variant else "",
            _NEXT_STEPS,
        ]
    )


def _located(path: str) -> str:
    return path if is_on_hub(path) else str(Path(path).absolute())


def _quoted(text: str) -> str:
    return _quoted_key(text.replace("${", "$${"))


def _quoted_key(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_/][\w./@:-]*\w|[A-Za-z]", text) and text.lower() not in ("null", "true", "false")
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _tensor(info: Input, named: dict[str, int]) -> str:
    dtype, declared = info.dtype or "float32", info.shape
    kind = dtypes.kind_of(dtypes.parse(dtype))
    if info.container in ("sequence", "map"):
        one = '"a"' if kind == "str" else 1
        return f"{{values: {f'[[{one}]]' if info.container == 'sequence' else f'{{0: {one}}}'}}}  # a guess: check it"
    sizes = [_size(size, axis, len(declared)) for axis, size in enumerate(declared)] if declared is not None else [1, 4]
    for axis, size in enumerate(declared or ()):
        if isinstance(size, str):
            sizes[axis] = named.setdefault(size, sizes[axis])
    name = info.name.lower()
    if kind == "str":
        how = "fill: text"
    elif "mask" not in name and (dtype == "uint8" or (kind == "int" and "input_ids" in name)):
        how = "random: uniform, low: 1, high: 100"
    elif "mask" in name or kind in ("bool", "int"):  # 1 is most likely to be valid as an index, a size or a divisor.
        how = "fill: 1"
    else:
        how = "random: uniform, low: 0.1, high: 1"
    open_axes = [str(size or axis) for axis, size in enumerate(declared or ()) if not isinstance(size, int)]
    note = (
        "the model states no shape: check this" if declared is None else open_axes and f"open: {', '.join(open_axes)}"
    )
    return f"{{{how}, dtype: {dtype}, shape: {sizes}}}" + (f"  # {one_line(note)}" if note else "")


def _size(size: object, axis: int, rank: int) -> int:
    if isinstance(size, int):
        return size
    if rank == 4 and axis:
        return 3 if "chan" in str(size).lower() else _OPEN_IMAGE_SIDE
    return _OPEN_SIZES[axis > 0]


_CASES = """
cases:
  - name: two-runs-agree
    description: The same inputs give the same outputs, and none of them is NaN.
    reference: {}
    compare: tolerance
"""
_VARIANT = """
  - name: optimisations-keep-the-outputs
    reference: {{options: {options}}}
    compare: {{mode: tolerance, atol: 1e-3, rtol: 1e-3}}  # `orchestrator calibrate` measures a tighter bound
"""
_NEXT_STEPS = """
  # To catch any later change, uncomment this and store today's outputs with `orchestrator record FILE`.
  # - name: matches-recorded-outputs
  #   expected: golden/outputs.npz
  #   compare: {mode: tolerance, atol: 1e-4, rtol: 1e-4}

  # To gate on speed:
  # - name: fast-enough
  #   benchmark: {iterations: 100, max_latency_ms: 1000}
"""
