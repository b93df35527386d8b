"""How much error rounding explains in one operator.

It is measured by shaking a node's inputs, which works for any runtime, where a second run in float64 would not.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from typing import cast

import numpy as np

from orchestrator.analysis.locate.probes.probe import Given, Probe
from orchestrator.analysis.locate.probes.recording import Recording
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values

# These relative errors are what one sound operator may add. Long sums are in float32 even where values are narrower.
_ROUNDING = {"bfloat16": 2**-6, "float16": 2**-9, "tf32": 2**-9, "float32": 2**-19}


def choose_rounding(probes: Iterable[Probe], recordings: Iterable[Recording]) -> float:
    """Go by the narrowest type that either side computes in."""
    used = {dtypes.name_of(entry.dtype) for each in recordings for entry in each.entries.values() if entry.size > 1}
    used.update(name for probe in probes for name in (probe.side.runtime.precision or "").split(", "))
    return next((error for name, error in _ROUNDING.items() if name in used), _ROUNDING["float32"])


class Shaken(Mapping[str, Array]):
    """Each float moves at random, by about the given share of itself. It moves towards 0, so that no mask overflows."""

    def __init__(self, values: Given, inputs: Values, share: float) -> None:
        self._values, self._share = ChainMap(cast("Values", values), inputs), share

    def __getitem__(self, name: str) -> Array:
        value: Array = self._values[name]
        if not isinstance(value, np.ndarray) or dtypes.kind_of(value.dtype) != "float":
            return value
        moves = np.random.default_rng(list(name.encode(errors="replace"))).random(value.shape, np.float32)
        return np.asarray(dtypes.widen(value) * (1 - self._share * moves)).astype(value.dtype)

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
