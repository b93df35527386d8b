"""Runtimes that have no option to turn TF32 off need `NVIDIA_TF32_OVERRIDE=0`.

CUDA's libraries read it once in a process, and it overrules every option. So cases that differ in it can't share a
worker.
"""

import os
from typing import Literal

from orchestrator.common.errors import StaleWorkerError
from orchestrator.common.notices import Code, Notice

_VARIABLE = "NVIDIA_TF32_OVERRIDE"
_Use = Literal["overrides", "uses cuda"]
_by_earlier_cases: set[_Use] = set()
_by_this_case: set[_Use] = set()


def begin_case() -> None:
    _by_earlier_cases.update(_by_this_case)
    _by_this_case.clear()


def override() -> None:
    """Turn TF32 off before the runtime starts CUDA. The user's own value stays."""
    if _VARIABLE in os.environ:
        return
    if _by_earlier_cases:
        raise StaleWorkerError
    _by_this_case.add("overrides")
    os.environ[_VARIABLE] = "0"


def use_cuda(*, allows_tf32: bool) -> list[Notice]:
    """Note that a runtime with an option for TF32 uses CUDA. Return a warning if that option has no effect."""
    if allows_tf32 and "overrides" in _by_earlier_cases:
        raise StaleWorkerError
    _by_this_case.add("uses cuda")
    if allows_tf32 and is_overridden():
        return [Notice(f"TF32 stays off whatever the options say: {_VARIABLE} is 0", Code.UNUSED_OPTION)]
    return []


def is_overridden() -> bool:
    return os.environ.get(_VARIABLE) == "0"
