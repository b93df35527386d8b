"""Make up inputs that a model is likely to accept, from its signature alone."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from orchestrator.common import dtypes
from orchestrator.common.wording import to_flow_yaml, to_one_line, to_yaml_key
from orchestrator.tensors.plain.signature import TensorInfo

_OPEN_SIZES = 1, 16  # These are for the first axis, and for any other.
_OPEN_IMAGE_SIDE = 224


class MadeUpInput(NamedTuple):
    spec: dict[str, Any]
    remark: str = ""


def make_up_inputs(infos: Sequence[TensorInfo]) -> dict[str, MadeUpInput]:
    sizes: dict[str, int] = {}  # A named dimension has one size wherever it stands.
    return {info.name: _make_up_tensor(info, sizes) for info in infos}


def render_inputs(inputs: dict[str, MadeUpInput]) -> str:
    """Return the key `inputs`, indented to stand in `defaults`."""
    advice = "  # Made-up inputs are a start. Real ones, from a file or a `dataset`, find more.\n"
    return advice + (render_block("inputs", inputs) or "  inputs: {}  # it declares none: state any that it takes\n")


def render_block(key: str, entries: Mapping[str, tuple[Any, str]]) -> str:
    """Return a key of `defaults` with a line for each entry's value and remark, or nothing if there are none."""
    lines = [
        f"    {to_yaml_key(name)}: {to_flow_yaml(value)}" + (f"  # {to_one_line(remark)}" if remark else "") + "\n"
        for name, (value, remark) in entries.items()
    ]
    return "".join([f"  {key}:\n", *lines]) if lines else ""


def _make_up_tensor(info: TensorInfo, named: dict[str, int]) -> MadeUpInput:
    dtype, declared = "float32" if info.dtype is None else dtypes.name_of(info.dtype), info.shape
    kind = dtypes.kind_of(dtypes.parse(dtype))
    if info.container in ("sequence", "map"):
        one = "a" if kind == "str" else 1
        return MadeUpInput({"values": [[one]] if info.container == "sequence" else {"0": one}}, "a guess: check it")
    spec = {**_choose_values(info.name.lower(), dtype), "dtype": dtype}
    if declared is None:
        return MadeUpInput(spec | {"shape": [1, 4]}, "the model states no shape: check this")
    sizes = [_choose_size(size, axis, len(declared)) for axis, size in enumerate(declared)]
    for axis, size in enumerate(declared):
        if isinstance(size, str):
            sizes[axis] = named.setdefault(size, sizes[axis])
    open_axes = [str(size or axis) for axis, size in enumerate(declared) if not isinstance(size, int)]
    return MadeUpInput(spec | {"shape": sizes}, f"open: {', '.join(open_axes)}" if open_axes else "")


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


def _choose_size(size: object, axis: int, rank: int) -> int:
    if isinstance(size, int):
        return size
    if rank == 4 and axis:
        return 3 if "chan" in str(size).lower() else _OPEN_IMAGE_SIDE
    return _OPEN_SIZES[axis > 0]
