"""These functions describe the machine that this process runs on."""

import contextlib
import os
import platform
import re
from pathlib import Path

import numpy as np


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_machine() -> dict[str, str]:
    return {
        "python": platform.python_version(),
        "numpy": np.__version__,
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": describe_cpu(),
    }


def describe_cpu() -> str:
    return f"{_read_processor_name()}, {count_usable_cores()} cores"


def _read_processor_name() -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as file:
        if match := re.search(r"model name\s*: (.*)", file.read(4096)):
            return match[1]
    return platform.processor() or platform.machine()
