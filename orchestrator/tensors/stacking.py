"""Join batches as they come, in little more memory than the result: `np.concatenate` at the end needs twice that."""

import numpy as np

from orchestrator.common.dtypes import Array


class Stack:
    def __init__(self, first: Array) -> None:
        self._rows = first  # It has room to spare from the second batch on.
        self._used: int | None = None

    def fits(self, batch: Array) -> bool:
        return batch.shape[1:] == self._rows.shape[1:]

    def add(self, batch: Array) -> None:
        dtype = np.result_type(self._rows, batch)
        self._rows = self._rows.astype(dtype, order="C", copy=self._used is None)
        start = len(self._rows) if self._used is None else self._used
        self._used = start + len(batch)
        if self._used > len(self._rows):  # The system moves a large block without copying it.
            self._rows.resize((self._used + self._used // 16, *batch.shape[1:]), refcheck=False)
        self._rows[start : self._used] = batch

    def finish(self) -> Array:
        """Return the joined rows. Call it only after the last batch, since adding one moves them."""
        return self._rows if self._used is None else self._rows[: self._used]
