"""The fork server of `in_process` imports this module, and so does once what every worker would repeat."""

import gc
import importlib
import pkgutil

import pydantic

from orchestrator import execution
from orchestrator.checks.base import COMPARATORS
from orchestrator.runtimes.registry import RUNTIMES
from orchestrator.scheduler import worker

# Every megabyte here slows every fork, so only the libraries that most workers need are listed.
_LIBRARIES = "onnx.reference.ops", "onnxruntime", "PIL.Image", "threadpoolctl", "tokenizers"


def _import_ahead():
    for name in _LIBRARIES:
        importlib.import_module(name)
    for package in (execution, worker):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for registry in (COMPARATORS, RUNTIMES):
        for name in registry.names():
            registry[name]


def _build_validators(model):
    """Build what Pydantic would otherwise build in every worker, on a model's first use."""
    for subclass in model.__subclasses__():
        subclass.model_rebuild(raise_errors=False)
        _build_validators(subclass)


_import_ahead()
_build_validators(pydantic.BaseModel)
gc.freeze()  # A collection would write to every page, and so copy it.
