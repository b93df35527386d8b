"""Starts `python -m orchestrator` by forking an interpreter that has imported it and compiled its templates.

That is most of what a small run costs. The command and its workers still have processes of their own. Run as a script,
this is that interpreter.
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
import threading
from pathlib import Path

from orchestrator.system.telemetry import NO_TELEMETRY

import warm_workers

PATIENCE_SECONDS = 1800
_PACKAGES = "cli", "session", "suite", "reports", "execution"
_MODULES = "orchestrator.scheduler.worker.loop", "onnx.reference.ops", "onnxruntime"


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
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, __file__], env=os.environ | NO_TELEMETRY, **pipes)
    atexit.register(process.communicate)
    return process


def _warm_up():
    del sys.path[0]  # The tests' folder, which no user's run has.
    for name in _PACKAGES:
        package = importlib.import_module(f"orchestrator.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for name in _MODULES:
        importlib.import_module(name)
    importlib.import_module("orchestrator.reports.html.summary_html").prepare(None)
    gc.freeze()  # A collection would write to every page, and so copy it.


def _be_the_command(words, folder, environment, streams):
    for number, path in enumerate([os.devnull, *streams]):
        with Path(path).open("w" if number else "r") as file:
            os.dup2(file.fileno(), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    warm_workers.install()
    signal.alarm(PATIENCE_SECONDS)
    sys.argv[1:] = words
    try:
        runpy.run_module("orchestrator", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        return ending.code or 0
    return 0


def _leave(code):
    """As Python does, but for freeing every object, which would copy every page."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    _warm_up()
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            _leave(_be_the_command(*json.loads(line)))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
