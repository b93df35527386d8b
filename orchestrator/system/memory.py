"""These functions measure this process's memory, and steer its garbage collector."""

import contextlib
import ctypes
import gc
import os
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

from orchestrator.common.errors import CaseError
from orchestrator.common.wording import format_mebibytes
from orchestrator.system import processes


def forget_peak() -> bool:
    """Make the peak count from now, and tell whether that worked. Only Linux can do it."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
        return True
    return False


def read_peak() -> int:
    with contextlib.suppress(OSError):
        if match := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            return 1024 * int(match[1])
    return _read_usage(resource.RUSAGE_SELF)


def require_peak_within(cap: int) -> None:
    """Refuse a peak above the cap, which may have been too brief for polling to see."""
    if (peak := read_peak()) > cap:
        raise CaseError("memory", f"it used {format_mebibytes(peak)}, past the cap of {format_mebibytes(cap)}")


def read_peak_with_children() -> int:
    return max(read_peak(), _read_usage(resource.RUSAGE_CHILDREN))


def measure_available() -> int:
    """Measure the memory that could still be had, within a container's limit if there is one."""
    import psutil

    available: int = psutil.virtual_memory().available
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            available = min(available, int(Path(file).read_text()))
    return available


def measure_bytes_in_use() -> int:
    """Measure this process and its descendants. Free memory is first given back, or a leak could hide in it."""
    gc.collect()
    with contextlib.suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)
    return processes.count_resident_bytes([os.getpid(), *processes.list_descendants()]) or read_peak()


def _read_usage(who: int) -> int:
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@contextlib.contextmanager
def pause_collector() -> Iterator[None]:
    """Pause the collector for work that makes millions of objects and no cycles, and would take twice as long."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
