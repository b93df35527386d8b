"""Unwritten memory and guard zones each hold a NaN of their own, whose bits survive arithmetic and tell its origin."""

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array

# These are signalling, so that arithmetic in place changes them. Each zone lowers the last four bits in its own way.
GUARD_BITS = {"float16": 0x7D5F, "bfloat16": 0x7FAF, "float32": 0x7FA5555F, "float64": 0x7FF555555555555F}
_QUIET_BIT = {"float16": 1 << 9, "bfloat16": 1 << 6, "float32": 1 << 22, "float64": 1 << 51}
_LOOKED_AT = 1 << 16


def explain_nan(values: Array) -> str | None:
    """Say where the first NaN among the values came from, if its bits show that."""
    if (name := dtypes.name_of(values.dtype)) not in GUARD_BITS:
        return None
    for start in range(0, values.size, _LOOKED_AT):
        chunk = values.flat[start : start + _LOOKED_AT]
        if (nans := chunk[np.isnan(chunk)]).size:
            sign = 1 << 8 * values.itemsize - 1
            bits = int(nans[:1].view(f"u{values.itemsize}")[0]) | sign
            if bits == 2 * sign - 1:
                return "this NaN is memory that was never written"
            is_a_guards = bits | _QUIET_BIT[name] | 0xF == GUARD_BITS[name] | _QUIET_BIT[name] | sign
            return "this NaN was read from outside an array's own elements" if is_a_guards else None
    return None
