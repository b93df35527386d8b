"""Make up inputs that a model is likely to accept, from its signature alone."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from orchestrator.common import dtypes
from orchestrator.common.wording import to_flow_yaml, to_one_line, to_yaml_key
from orchestrator.execution.inspection.models import Inspected
from orchestrator.tensors.matching import Match
from orchestrator.tensors.plain.signature import Shape, TensorInfo
from orchestrator.tensors.plain.token_inputs import IDS, MASK

OPEN_SIZE, _MOST_WRITTEN_OUT = 16, 1024
OPEN_IMAGE_SIDE, _OPEN_CLIP_LENGTH = 224, 16000
_ROWS_FOR_NOISE = 8  # The noise of a quantised model is measured on these, and one row may be unlucky.
_OF_THE_RANGE = 0.75  # A quantised input's range ends at the rarest values that calibration saw.


class MadeUpInput(NamedTuple):
    spec: dict[str, Any]
    remark: str = ""
    declared: Shape = ()  # It is the shape with its open axes, if the model states one.


def list_row_counts(sides: Sequence[Inspected]) -> list[int]:
    """List the sizes to try for an open first axis. Some models declare one, and yet take only a single row."""
    return [_ROWS_FOR_NOISE, 1] if any(side.quantisation for side in sides) else [1]


def make_up_inputs(
    infos: Sequence[TensorInfo], sides: Sequence[Inspected] = (), rows: int = 1
) -> dict[str, MadeUpInput]:
    """Make up inputs that stay within the vocabularies of these sides, and the ranges that they are quantised to."""
    sizes: dict[str, int] = {}  # A named dimension has one size wherever it stands.
    quantised = [side.quantisation for side in sides if side.quantisation]
    inputs = {info.name: _make_up_tensor(info, sizes, rows) for info in infos}
    for name, (spec, *_) in inputs.items():
        if name == IDS and "high" in spec:
            spec["high"] = min([spec["high"], *(side.vocabulary for side in sides if side.vocabulary)])
        for ends in (each.input_ranges[name] for each in quantised if name in each.input_ranges and "high" in spec):
            low, high = (float(f"{_OF_THE_RANGE * end:.2g}") for end in ends)
            spec |= {"random": "normal" if low < 0 else "uniform", "low": low, "high": high}
    return inputs


def render_inputs(inputs: dict[str, MadeUpInput]) -> str:
    """Return the key `inputs`, indented to stand in `defaults`."""
    lines = {name: (each.spec, each.remark) for name, each in inputs.items()}
    advice = "  # Made-up inputs are a start. Real ones, from a file or a `dataset`, find more.\n"
    return advice + (render_block("inputs", lines) or "  inputs: {}  # it declares none: state any that it takes\n")


def render_block(key: str, entries: Mapping[str, tuple[Any, str]]) -> str:
    """Return a key of `defaults` with a line for each entry's value and remark, or nothing if there are none."""
    lines = [
        f"    {to_yaml_key(name)}: {to_flow_yaml(value)}" + (f"  # {to_one_line(remark)}" if remark else "") + "\n"
        for name, (value, remark) in entries.items()
    ]
    return "".join([f"  {key}:\n", *lines]) if lines else ""


def render_feed(feed: Mapping[str, Match]) -> str:
    return render_block("feed", {name: (each.as_feed(), describe_guess(each)) for name, each in feed.items()})


def describe_guess(found: Match) -> str:
    if found.clue != "name":
        return f"a guess, by {found.clue}"
    return "the order of axes is a guess" if found.transpose else ""


def _make_up_tensor(info: TensorInfo, named: dict[str, int], rows: int) -> MadeUpInput:
    dtype, declared = "float32" if info.dtype is None else dtypes.name_of(info.dtype), info.shape
    kind = dtypes.kind_of(dtypes.parse(dtype))
    if info.container in ("sequence", "map"):
        one = "a" if kind == "str" else 1
        return MadeUpInput({"values": [[one]] if info.container == "sequence" else {"0": one}}, "a guess: check it")
    spec = {**_choose_values(info.name.lower(), dtype), "dtype": dtype}
    if declared is None:
        return MadeUpInput(spec | {"shape": [1, 4]}, "the model states no shape: check this")
    sizes = [_choose_size(size, axis, info, rows) for axis, size in enumerate(declared)]
    for axis, size in enumerate(declared):
        if isinstance(size, str):
            sizes[axis] = named.setdefault(size, sizes[axis])
    open_axes = [str(size or axis) for axis, size in enumerate(declared) if not isinstance(size, int)]
    if info.name == MASK and len(sizes) == 2 and 4 <= sizes[1] <= _MOST_WRITTEN_OUT / sizes[0]:
        lengths = [sizes[1] // (2 + row % 3) for row in range(sizes[0])]
        table = [[int(i < length) for i in range(sizes[1])] for length in lengths]
        return MadeUpInput({"values": table, "dtype": dtype, "shape": sizes}, "the texts end in padding", declared)
    return MadeUpInput(spec | {"shape": sizes}, f"open: {', '.join(open_axes)}" if open_axes else "", declared)


def _choose_values(name: str, dtype: str) -> dict[str, Any]:
    kind = dtypes.kind_of(dtypes.parse(dtype))
    if kind == "str":
        return {"fill": "text"}
    if kind == "int" and name in ("sr", "sample_rate", "sampling_rate"):
        return {"fill": 16000}
    if "mask" not in name and (dtype == "uint8" or (kind == "int" and "input_ids" in name)):
        return {"random": "uniform", "low": 1, "high": 100}
    if "mask" in name or kind in ("bool", "int"):  # 1 is most likely to be valid as an index, a size or a divisor.
        return {"fill": 1}
    return {"random": "uniform", "low": 0.1, "high": 1}


def _choose_size(size: object, axis: int, info: TensorInfo, rows: int) -> int:
    rank = len(info.shape or ())
    if isinstance(size, int):
        return size
    if rank == 4 and axis:
        return 3 if "chan" in str(size).lower() else OPEN_IMAGE_SIDE
    if rank == 2 and axis and re.search("input_values|audio|wav|speech", info.name.lower()):
        return _OPEN_CLIP_LENGTH
    return OPEN_SIZE if axis else rows
