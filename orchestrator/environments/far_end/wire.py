"""Values and errors cross to a far end and back as JSON, with each tensor as its dtype, shape and bytes.

Nothing is pickled. Besides plain data, only the package's own types can be made.

No RPC library is used, since those either pickle, or need installing at both ends.
"""

import dataclasses
import enum
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common import dtypes, errors
from orchestrator.common.dtypes import Array, DType, PerSample
from orchestrator.common.errors import CaseError, DataError, Reason

_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, PerSample)}


class Handle:
    """A handle stands for an object that stays at the far end."""

    number = 0


def allocate(size: int) -> Array:
    return np.empty(size, np.uint8)


def qualify_name(named: Any) -> str:
    return f"{named.__module__}:{named.__qualname__}"


def encode(value: Any) -> tuple[Any, list[Array]]:
    """Return JSON, in which a list starts with the kind of value that it holds, and the bytes of the tensors."""
    buffers: list[Array] = []
    return _encode(value, buffers), buffers


def _encode(value: Any, buffers: list[Array]) -> Any:
    if isinstance(value, np.ndarray):
        return _encode_tensor(value, buffers)
    if isinstance(value, np.generic):
        return ["scalar", _encode_tensor(np.asarray(value), buffers)]
    if _is_own_type(type(value)):
        return ["own", qualify_name(type(value)), [_encode(each, buffers) for each in _list_fields(value)]]
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, dict):
        return ["dict", [[_encode(key, buffers), _encode(item, buffers)] for key, item in value.items()]]
    if isinstance(value, (list, tuple)):
        kind = "PerSample" if isinstance(value, PerSample) else "list" if isinstance(value, list) else "tuple"
        return [kind, [_encode(item, buffers) for item in value]]
    if isinstance(value, Handle):
        return ["handle", value.number]
    if isinstance(value, SimpleNamespace):
        return ["namespace", _encode(vars(value), buffers)]
    if isinstance(value, bytes):
        return ["bytes", _encode(np.frombuffer(value, np.uint8), buffers)]
    if isinstance(value, np.dtype):
        return ["dtype", _format_dtype(value)]
    if isinstance(value, Path):
        return ["path", str(value)]
    kind = type(value).__name__
    raise DataError(f"a {kind} can't cross to or from an `environment`; only tensors and plain data can")


def decode(encoded: Any, buffers: Sequence[Array], held: Callable[[int], Any]) -> Any:
    """Undo `encode`. `held` gives the object for a handle's number."""
    if not isinstance(encoded, list):
        return encoded
    inner = functools.partial(decode, buffers=buffers, held=held)
    kind, first, *rest = encoded
    if kind == "tensor":
        return dtypes.to_native(buffers[rest[1]].view(_parse_dtype(first)).reshape(rest[0]))
    if kind == "texts":
        return np.array(first, dtypes.TEXT).reshape(rest[0])
    if kind == "dict":
        return {inner(key): inner(item) for key, item in first}
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](map(inner, first))
    if kind == "own":
        return _find_own_type(first)(*map(inner, rest[0]))
    if kind == "scalar":
        return inner(first)[()]
    if kind == "namespace":
        return SimpleNamespace(**inner(first))
    makers: dict[str, Callable[[Any], Any]] = {"handle": held, "bytes": bytes, "dtype": _parse_dtype, "path": Path}
    return makers[kind](inner(first))


def _encode_tensor(array: Array, buffers: list[Array]) -> list[Any]:
    if dtypes.kind_of(array.dtype) == "str":
        return ["texts", dtypes.to_native(array).ravel().tolist(), array.shape]
    buffers.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return ["tensor", _format_dtype(array.dtype), array.shape, len(buffers) - 1]


def _format_dtype(dtype: DType) -> str:
    """Name a dtype by numpy's own code, which holds the byte order that the other machine may not share."""
    return dtypes.name_of(dtype) if dtypes.is_narrow(dtype) or dtype.kind in "OUST" else dtype.str


@functools.cache
def _parse_dtype(text: str) -> DType:
    return dtypes.parse(text) if text in dtypes.NAMES else np.dtype(text)


def _is_own_type(kind: Any) -> bool:
    if not (isinstance(kind, type) and kind.__module__.startswith("orchestrator.")):
        return False
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_fields") or issubclass(kind, enum.Enum)


def _list_fields(value: Any) -> Sequence[Any]:
    if isinstance(value, enum.Enum):
        return [value.value]
    return value if isinstance(value, tuple) else [getattr(value, each.name) for each in dataclasses.fields(value)]


@functools.cache
def _find_own_type(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if not _is_own_type(kind := getattr(sys.modules.get(module), attribute, None)):
        raise CaseError("run", f"the far end sent a {name}, which is no type of ours")
    return kind


class Failure(NamedTuple):
    """A failure is an exception as a value."""

    text: str
    reason: Reason | None = None  # None for someone else's, which is put down to the stage that the case is at.
    is_stale: bool = False

    @classmethod
    def from_error(cls, error: BaseException) -> "Failure":
        if isinstance(error, CaseError):
            return cls(str(error), error.reason)
        text = errors.find_shortage(error) or errors.describe(error)
        reason: Reason | None = "memory" if isinstance(error, MemoryError) else None
        return cls(text, reason, isinstance(error, errors.StaleWorkerError))

    def to_error(self) -> Exception:
        if self.is_stale:
            return errors.StaleWorkerError()
        if self.reason is None:
            return errors.ReportedError(self.text)
        kind = {"data": DataError, "unavailable": errors.UnavailableError}.get(self.reason)
        return kind(self.text) if kind else CaseError(self.reason, self.text)
