"""`group` makes one sample of the rows that share a column's value. They stay in the file's order."""

from collections.abc import Iterable, Iterator

import numpy as np

from orchestrator.datasets.batches import Member
from orchestrator.datasets.table_files import TableRow, read_id


class Grouping:
    def __init__(self, column: Iterable[TableRow], limit: int | None) -> None:
        numbers: dict[str, int] = {}
        keys = (read_id(cell, f"{where}: the group") for where, (cell,) in column)
        groups = np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), np.int64)
        self.count = min(len(numbers), limit or len(numbers))
        self.is_kept = groups < self.count  # This has a flag for each row of the file.
        self._keys, self._groups = list(numbers), groups[self.is_kept]

    def list_members(self) -> Iterator[Member]:
        """Yield one for each row that is kept."""
        to_come, begun, ended = np.bincount(self._groups), 0, 0
        for row, group in zip(map(int, np.flatnonzero(self.is_kept)), map(int, self._groups), strict=True):
            to_come[group] -= 1
            is_last = not to_come[group]
            begun, ended = max(begun, group + 1), ended + is_last
            yield Member(self._keys[group], row, is_last, leaves_none_open=begun == ended)
