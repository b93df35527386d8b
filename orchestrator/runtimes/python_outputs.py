"""What users' Python returns is turned into named outputs."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from orchestrator.common.dtypes import Values
from orchestrator.common.errors import CaseError, DataError
from orchestrator.tensors.plain.signature import copy_value
from orchestrator.tensors.plain.uneven import as_value


def name_outputs(returned: Any) -> Values:
    """Name the outputs. A dict keeps its names, a tuple gives `output_0`…, and anything else is `output`."""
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
            outputs[str(name)] = copy_value(as_value(value))  # The function may fill the same buffer next time.
        except (DataError, ValueError) as error:
            raise CaseError("run", f"{name!r}, a {type(value).__name__}, is not a tensor: {error}") from None
    return outputs
