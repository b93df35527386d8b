"""The fork server of `in_process` imports this module, and so does once what every worker would repeat."""

import gc
import importlib
import pkgutil

import pydantic

from orchestrator import execution
from orchestrator.checks.base import COMPARATORS
from orchestrator.runtimes.registry import RUNTIMES

_OFTEN_IMPORTED = "orchestrator.scheduler.worker.loop", "onnx.reference.ops", "onnxruntime", "scipy.optimize"


def _import_ahead():
    ours = [each.name for each in pkgutil.walk_packages(execution.__path__, f"{execution.__name__}.")]
    for name in (*ours, *_OFTEN_IMPORTED):
        importlib.import_module(name)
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
