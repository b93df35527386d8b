"""Reads a dataset in the test's own process."""

from pathlib import Path

from orchestrator.plan.keys import get_adapter
from orchestrator.tensors.from_specs import Opener


def read_batches(opener=None, **keys):
    keys = {key: str(value) if isinstance(value, Path) else value for key, value in keys.items()}
    return list(get_adapter("dataset").validate_python(keys).batches(opener or Opener()))
