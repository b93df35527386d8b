"""What the fork server of `in_process` holds ready, and how one of its children becomes a worker."""

import gc
import importlib
import multiprocessing
import os
import pkgutil
import sys
import tempfile
from pathlib import Path

import pydantic

from orchestrator.checks.base import COMPARATORS
from orchestrator.runtimes.registry import RUNTIMES
from orchestrator.scheduler.worker import guardian

_MODULES = "orchestrator.scheduler.worker.loop", "onnx.reference.ops", "onnxruntime", "scipy.optimize", "PIL.Image"
_PATH = [each for each in sys.path if each not in ("", str(Path(__file__).parent))]


def guard(connections, scratch, variables):
    """Give this process what `start_guardian` gives a new one, and run the guardian in it."""
    os.setsid()
    log, *files = (each.fileno() for each in connections)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = None
    multiprocessing.set_start_method(None, force=True)
    sys.path[:], sys.argv[1:] = _PATH, [*map(str, files), scratch]
    guardian.main()


def _warm_up():
    execution = importlib.import_module("orchestrator.execution")
    for name in (
        *_MODULES,
        *(each.name for each in pkgutil.walk_packages(execution.__path__, "orchestrator.execution.")),
    ):
        importlib.import_module(name)
    for registry in (COMPARATORS, RUNTIMES):
        for name in registry.names():
            registry[name]
    models = [pydantic.BaseModel]
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith("orchestrator."):
            model.model_rebuild(raise_errors=False)
    gc.freeze()  # A collection would write to every page, and so copy it.


if __name__ == "forked_worker" and "pytest" not in sys.modules:
    _warm_up()
