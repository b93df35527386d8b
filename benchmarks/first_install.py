"""A first `make suite SUITE=bert`, against the same install by plain pip. Each is in a fresh clone, with no caches."""

import os
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

from timing import call, print_table

ROOT = Path(__file__).resolve().parent.parent
ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 3
PYTHON = os.path.realpath(sys.executable)
PIP = ".venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[onnxruntime]'"
# How each installs, and how it then runs the suite.
WAYS = {
    "pip": (f"{PYTHON} -m venv .venv && {PIP}", ".venv/bin/orchestrator run bert"),
    "make": (f"make PYTHON={PYTHON} .venv/.installed-onnxruntime", "make suite SUITE=bert"),
}
# Where Python keeps no bytecode, the install has to compile everything.
BYTECODE = {"kept": "", "not kept": "1"}


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def first_time(steps, writes_no_bytecode):
    """The seconds of the install and of both steps, and the CPU seconds of both."""
    with tempfile.TemporaryDirectory() as folder:
        call(["git", "clone", "--quiet", ROOT, "clone"], folder)
        caches = ("PIP_CACHE_DIR", "UV_CACHE_DIR", "HF_HOME", "ORCHESTRATOR_CACHE")
        variables = [f"{name}={folder}/{name}" for name in caches]
        variables += [f"PYTHONDONTWRITEBYTECODE={writes_no_bytecode}", "PYTHONPATH="]
        started, cpu_before, seconds = time.perf_counter(), cpu_seconds(), []
        for step in steps:
            call(["env", *variables, "sh", "-c", step], Path(folder, "clone"))
            seconds.append(time.perf_counter() - started)
        return *seconds, cpu_seconds() - cpu_before


def rows():
    for bytecode, setting in BYTECODE.items():
        rounds = [{way: first_time(steps, setting) for way, steps in WAYS.items()} for _ in range(ROUNDS)]
        medians = {way: [*map(statistics.median, zip(*(each[way] for each in rounds), strict=True))] for way in WAYS}
        for way, figures in medians.items():
            yield [bytecode, way, *(f"{each:.1f}" for each in figures), f"{figures[1] / medians['pip'][1]:.2f}"]


if __name__ == "__main__":
    print_table(("bytecode", "installed by", "install, s", "with the run, s", "CPU, s", "time / pip's"), rows())
