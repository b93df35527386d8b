"""Decode Polygraphy's saved inputs and results."""

import base64
import io
from typing import Any

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.wording import listing

TAG = "polygraphy_class"


def decode(entry: dict[str, Any]) -> Any:
    """Decode one object for `json.load`: arrays come out as arrays, and results as a list of iterations."""
    match entry.get(TAG):
        case None:
            return entry
        case "ndarray":
            return _decode_array(entry["array"])
        case "LazyArray" | "LazyNumpyArray":
            return entry["values"]
        case "IterationResult":
            return entry["outputs"]
        case "RunResults":
            if len(entry["lst"]) != 1:
                raise DataError(
                    f"it holds the results of {listing(name for name, _ in entry['lst'])}; save one runner's"
                )
            return entry["lst"][0][1]
        case "Tensor":
            raise DataError("it holds a torch tensor as a pickle, which is never loaded; save numpy arrays")
        case other:
            raise DataError(f"it holds Polygraphy's {other}, which is not a tensor")


def _decode_array(text: str) -> Array:
    array: Array = np.load(io.BytesIO(base64.b64decode(text, validate=True)), allow_pickle=False)
    return array
