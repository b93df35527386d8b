"""Read a numpy slice written as text, such as `..., 1:-1`."""

import functools
import re
from types import EllipsisType

from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape

_PART = re.compile(r"\.\.\.|-?\d+|(-?\d+)?:(-?\d+)?(:(-?0*[1-9]\d*)?)?")


@functools.cache
def parse_region(text: str) -> tuple[int | slice | EllipsisType, ...]:
    parts = "".join(text.split()).removeprefix("[").removesuffix("]").removesuffix(",").split(",")
    if not all(map(_PART.fullmatch, parts)) or parts.count("...") > 1:
        raise ValueError(f'{text!r} is not a numpy slice such as "..., 1:-1"')
    return tuple(_parse_part(part) for part in parts)


def _parse_part(part: str) -> int | slice | EllipsisType:
    if ":" in part:
        return slice(*(int(end) if end else None for end in part.split(":")))
    return ... if part == "..." else int(part)


def expand_region(text: str, shape: tuple[int, ...]) -> tuple[int | slice, ...]:
    parts = parse_region(text)
    spare = len(shape) - sum(part is not ... for part in parts)
    index: list[int | slice] = []
    for part in parts if ... in parts else (*parts, ...):
        index += [slice(None)] * spare if isinstance(part, EllipsisType) else [part]
    if spare < 0:
        raise DataError(f"region {text!r} has more axes than the shape {format_shape(shape)}")
    for part, size in zip(index, shape, strict=True):
        if not (-size <= part < size if isinstance(part, int) else range(size)[part]):
            raise DataError(f"region {text!r} selects nothing of the shape {format_shape(shape)}")
    return tuple(index)
