"""What users' Python returns, as named outputs."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from orchestrator import dtypes
from orchestrator.data.signature import copied
from orchestrator.dtypes import Value, Values
from orchestrator.errors import CaseError, DataError


def named_outputs(returned: Any) -> Values:
    """A dict keeps its names, a tuple gives `output_0`…, and anything else is `output`."""
    if returned is None:
        raise CaseError("run", "it returned None, not its outputs")
    if dataclasses.is_dataclass(returned) and not isinstance(returned, Mapping):
        returned = vars(returned)
    elif isinstance(returned, tuple):
        returned = {f"output_{i}": item for i, item in enumerate(returned)}
    elif not isinstance(returned, Mapping):
        returned = {"output": returned}
    outputs = {}
    for name, value in returned.items():
        try:
            outputs[str(name)] = copied(_as_value(value))  # The function may fill the same buffer next time.
        except (DataError, ValueError) as error:
            raise CaseError("run", f"{name!r}, a {type(value).__name__}, is not a tensor: {error}") from None
    return outputs


def _as_value(value: Any) -> Value:
    if isinstance(value, Mapping):
        return {key: _as_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and _is_sequence(value):
        return [_as_value(item) for item in value]
    return None if value is None else dtypes.to_numpy(value)


def _is_sequence(items: list[Any] | tuple[Any, ...]) -> bool:
    """As opposed to nested lists of numbers, which are one tensor."""
    if not items:
        return True
    first = items[0]
    return (
        _is_sequence(first)
        if isinstance(first, list | tuple)
        else bool(getattr(first, "ndim", isinstance(first, Mapping)))
    )
