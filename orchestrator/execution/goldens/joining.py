"""An output's batches are joined as they come: into one tensor while they fit together, and else sample by sample."""

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.tensors.files.uneven_files import Uneven
from orchestrator.tensors.plain.uneven import Stack


def find_problem(value: object, rows: int | None) -> str | None:
    """Say why a batch's output can't be stored. `rows` is None if the case has no dataset."""
    if isinstance(value, list) and value:
        are_maps = dtypes.is_list_of_maps(value) and all(x and x.keys() == value[0].keys() for x in value)
        tensors = [part for item in value for part in (item.values() if are_maps else [item])]
        is_storable = all(isinstance(x, np.ndarray) for x in tensors)
        is_storable &= not are_maps or all(isinstance(key, str) and key for key in value[0])
    else:
        is_storable = isinstance(value, np.ndarray)
    if not is_storable:
        return "is not a tensor, and only tensors can be recorded, or a list of them or of maps of them"
    if rows not in (None, dtypes.count_items(value)) and not (rows == 1 and isinstance(value, np.ndarray)):
        return (
            "has no row for each sample, so its batches can't be stored as one; with `batch: 1`, each is stored whole"
        )
    return None


class Joined:
    def __init__(self) -> None:
        self._stack: Stack | None = None
        self._samples = Uneven()

    @property
    def is_uneven(self) -> bool:
        return bool(self._samples)

    def add(self, value: Array | list[Array | dict[str, Array]], rows: int | None) -> None:
        has_rows = isinstance(value, np.ndarray) and rows in (None, dtypes.count_items(value))
        if has_rows and isinstance(value, np.ndarray) and not self._samples:
            if self._stack is None:
                self._stack = Stack(value)
                return
            if self._stack.fits(value):
                self._stack.add(value)
                return
        if self._stack:
            self._samples, self._stack = _split(self._stack.finish()), None
        self._samples += _split(value) if has_rows or isinstance(value, list) else [value]

    def finish(self) -> Array | Uneven:
        return self._stack.finish() if self._stack else self._samples


def _split(batch: Array | list[Array | dict[str, Array]]) -> Uneven:
    return Uneven(item if isinstance(item, dict) else item[None] for item in dtypes.iter_items(batch))
