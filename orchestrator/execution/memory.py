"""This process's peak resident memory."""

import contextlib
import re
import resource
import sys
from pathlib import Path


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


def peak_bytes_of_children() -> int:
    return _from_usage(resource.RUSAGE_CHILDREN)


def _from_usage(who: int) -> int:
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
