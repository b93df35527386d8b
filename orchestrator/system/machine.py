"""These functions describe the machine that this process runs on."""

import contextlib
import functools
import math
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

_PROC, _CGROUPS, _DEVICES = Path("/proc"), Path("/sys/fs/cgroup"), Path("/sys/bus/pci/devices")
_ACCELERATORS = "0x03", "0x12"  # These are PCI's classes of graphics cards and of other accelerators.


def count_usable_cores() -> int:
    return find_core_quota() or _count_visible_cores()


def _count_visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def find_core_quota() -> int | None:
    """Return how many cores' time a container allows this process, if that is fewer than it sees."""
    quotas = []
    for controllers, group in re.findall(r"(?m)^\d+:(|(?:.*,)?cpu(?:,.*)?):/(.*)", _read(_PROC / "self/cgroup")):
        # Any group above ours may set the limit, and a container may see its own group as the top.
        for folder in (_CGROUPS / controllers / each for each in (group, *Path(group).parents)):
            stated = (
                _read(folder / "cpu.max") + _read(folder / "cpu.cfs_quota_us") + _read(folder / "cpu.cfs_period_us")
            )
            if limit := re.fullmatch(r"([1-9]\d*)\s+([1-9]\d*)\s*", stated):
                quotas.append(math.ceil(int(limit[1]) / int(limit[2])))
    return min((each for each in quotas if each < _count_visible_cores()), default=None)


def _read(path: Path, most: int = -1) -> str:
    with contextlib.suppress(OSError), path.open(errors="replace") as file:
        return file.read(most)
    return ""


def describe_machine() -> dict[str, str]:
    return {
        "python": platform.python_version(),
        "numpy": np.__version__,
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": describe_cpu(),
    }


@functools.cache
def identify_machine() -> list[str]:
    """List all that is known of this machine and may change a result. Its name is no part of that."""
    features = re.findall(r"(?m)^(?:flags|Features)\s*:(.*)", _read(_PROC / "cpuinfo", 8192))[:1]
    cards = (card for card in _DEVICES.glob("*") if _read(card / "class").startswith(_ACCELERATORS))
    accelerators = sorted(_read(card / "vendor") + _read(card / "device") for card in cards)
    return [*describe_machine().values(), sys.version, *features, *accelerators, _read(_PROC / "driver/nvidia/version")]


def describe_cpu() -> str:
    return f"{_read_processor_name()}, {count_usable_cores()} cores"


@functools.cache
def _read_processor_name() -> str:
    first_core = _read(_PROC / "cpuinfo", 4096)
    if "CPU implementer" in first_core:  # ARM has no names, and one chip may have cores of several kinds.
        kinds = re.findall(r"(?s)CPU implementer\s*: (\w+).*?CPU part\s*: (\w+)", _read(_PROC / "cpuinfo"))
        return f"{platform.machine()} " + " + ".join(f"{maker}:{part}" for maker, part in sorted(set(kinds)))
    if match := re.search(r"model name\s*: (.*)", first_core):
        return match[1]
    if sys.platform == "darwin":
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            return subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    return platform.processor() or platform.machine()
