"""Classes go by ids. A name that no id stands for gets one of its own, far below any real one."""

from collections.abc import Mapping

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.tensors.files.text_files import parse_class_index

_MADE_UP_FROM = -(2**62)


class ClassNames:
    def __init__(self, names: Mapping[int, str] | None = None) -> None:
        self.stated = dict(names or {})
        self._names = dict(self.stated)
        self._ids = {name: index for index, name in self._names.items()}

    def to_ids(self, values: Array, subject: str) -> Array:
        if values.dtype == dtypes.TEXT:
            return np.array([self._assign_id(name.strip()) for name in values.flat], np.int64).reshape(values.shape)
        try:
            return dtypes.convert(values, np.dtype(np.int64))
        except DataError as error:
            raise DataError(f"{subject} must be class ids or names: {error}") from None

    def _assign_id(self, name: str) -> int:
        if name not in self._ids:
            index = parse_class_index(name)
            self._ids[name] = _MADE_UP_FROM - len(self._ids) if index is None else index
            self._names.setdefault(self._ids[name], name)
        return self._ids[name]

    def find_bare_name(self, ids: Array) -> str | None:
        """Return the first of these classes that is only a name, with no id."""
        if len(self._ids) == len(self.stated):
            return None
        made_up = ids[ids <= _MADE_UP_FROM]
        return self._names[int(made_up[0])] if made_up.size else None

    def get(self, index: int) -> str | None:
        return self._names.get(index)

    def __getitem__(self, index: int) -> str:
        return self._names.get(index, str(index))
