"""Starts `python -m orchestrator` by forking an interpreter that has imported it and compiled its templates.

That is over half of what a small run costs. The command still has a process of its own, and starts its workers as it
always does. Run as a script, this is that interpreter.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

PATIENCE_SECONDS = 1800
_IMPORTED_AHEAD = "cli", "session", "suite", "reports"


def run(words, folder, environment):
    """As `subprocess.run`, with what it printed."""
    interpreter = _interpreter()
    with tempfile.TemporaryDirectory() as scratch:
        streams = [f"{scratch}/{name}" for name in ("stdout", "stderr")]
        print(json.dumps([words, str(folder), environment, streams]), file=interpreter.stdin, flush=True)
        code = int(interpreter.stdout.readline())
        return subprocess.CompletedProcess(words, code, *(Path(each).read_text() for each in streams))


@functools.cache
def _interpreter():
    process = subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    atexit.register(process.communicate)
    return process


def _warm_up():
    for name in _IMPORTED_AHEAD:
        package = importlib.import_module(f"orchestrator.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    importlib.import_module("orchestrator.reports.summary_html").prepare(None)
    gc.freeze()  # A collection would write to every page, and so copy it.


def _become_the_command(words, folder, environment, streams):
    for number, path in enumerate([os.devnull, *streams]):
        with Path(path).open("w" if number else "r") as file:
            os.dup2(file.fileno(), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    signal.alarm(PATIENCE_SECONDS)
    sys.argv[1:] = words
    runpy.run_module("orchestrator", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _warm_up()
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            _become_the_command(*json.loads(line))
            break
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
