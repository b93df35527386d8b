"""This process's resident memory."""

import contextlib
import ctypes
import gc
import os
import re
import resource
import sys
from pathlib import Path

from orchestrator.common.errors import CaseError
from orchestrator.common.wording import format_mebibytes
from orchestrator.system import processes


def forget_peak() -> bool:
    """Whether the peak now counts from here. Only Linux can do that."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
        return True
    return False


def peak_bytes() -> int:
    with contextlib.suppress(OSError):
        if match := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            return 1024 * int(match[1])
    return _from_usage(resource.RUSAGE_SELF)


def require_peak_within(cap: int) -> None:
    """It may have been too brief for polling to see."""
    if (peak := peak_bytes()) > cap:
        raise CaseError("memory", f"it used {format_mebibytes(peak)}, past the cap of {format_mebibytes(cap)}")


def peak_bytes_with_children() -> int:
    return max(peak_bytes(), _from_usage(resource.RUSAGE_CHILDREN))


def bytes_in_use() -> int:
    """With all that it has started. Free memory is first given back, or a leak could hide in it."""
    gc.collect()
    with contextlib.suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)
    return processes.resident_bytes([os.getpid(), *processes.descendants()]) or peak_bytes()


def _from_usage(who: int) -> int:
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
