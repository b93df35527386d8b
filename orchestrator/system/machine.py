"""What this process runs on."""

import contextlib
import os
import platform
import re
from pathlib import Path

import numpy as np


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def machine_facts() -> dict[str, str]:
    return {
        "python": platform.python_version(),
        "numpy": np.__version__,
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": cpu(),
    }


def cpu() -> str:
    return f"{_processor()}, {usable_cores()} cores"


def _processor() -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as file:
        if match := re.search(r"model name\s*: (.*)", file.read(4096)):
            return match[1]
    return platform.processor() or platform.machine()
