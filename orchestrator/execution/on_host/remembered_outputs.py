"""Keeps a stateless model's outputs for given inputs, so that cases which share a reference run it once."""

import hashlib
from collections import OrderedDict
from collections.abc import Hashable

import numpy as np

from orchestrator.common.dtypes import Values

_MOST_BYTES = 256 * 2**20


def hash_inputs(inputs: Values) -> bytes | None:
    digest = hashlib.sha256()
    for name, value in inputs.items():
        if not isinstance(value, np.ndarray):
            return None
        digest.update(repr((name, value.dtype, value.shape)).encode())
        digest.update(repr(value.tolist()).encode() if value.dtype == object else value.ravel().view(np.uint8).data)
    return digest.digest()


class _OutputCache:
    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Values, int]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Hashable) -> Values | None:
        return self._entries[key][0] if key in self._entries else None

    def add(self, key: Hashable, outputs: Values) -> None:
        if not all(isinstance(value, np.ndarray) for value in outputs.values()):
            return
        size = 1024 + sum(value.nbytes for value in outputs.values())
        self._entries[key] = outputs, size
        self._bytes += size
        while self._bytes > _MOST_BYTES:
            self._bytes -= self._entries.popitem(last=False)[1][1]


REMEMBERED = _OutputCache()
