"""Check on every commit that a model's numbers are still right and still fast.

The names in `__all__` are the public API. Everything else is private.

PYTEST_DONT_REWRITE: or pytest would warn a program that imports this package before it starts pytest.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.api import assert_matches, compare, load_results, run
    from orchestrator.checks.base import Batch, Comparator, Verdict
    from orchestrator.checks.metrics.custom import Metric
    from orchestrator.common.errors import UsageError
    from orchestrator.history.store.tables import load_history
    from orchestrator.plugins import Options
    from orchestrator.runtimes.base import Request, Runtime
    from orchestrator.runtimes.decoding.decoder import Decoder
    from orchestrator.tensors.plain.signature import TensorInfo

__all__ = [
    "Batch",
    "Comparator",
    "Decoder",
    "Metric",
    "Options",
    "Request",
    "Runtime",
    "TensorInfo",
    "UsageError",
    "Verdict",
    "assert_matches",
    "compare",
    "load_history",
    "load_results",
    "run",
]

# These are imported on first use, so that `--help` and a worker's guardian start at once.
_HOMES = {
    **dict.fromkeys(("assert_matches", "compare", "load_results", "run"), "api"),
    "load_history": "history.store.tables",
    **dict.fromkeys(("Batch", "Comparator", "Verdict"), "checks.base"),
    **dict.fromkeys(("Request", "Runtime"), "runtimes.base"),
    "Decoder": "runtimes.decoding.decoder",
    "Metric": "checks.metrics.custom",
    "Options": "plugins",
    "TensorInfo": "tensors.plain.signature",
    "UsageError": "common.errors",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
