"""Two sides may share weights that were drawn at random. The reference's outputs then hold only in that process."""

import sys
from types import ModuleType

from orchestrator import user_code
from orchestrator.user_code.imports import IMPORTER
from orchestrator.user_code.packages import get_attribute

# Tensors, modules of PyTorch, generators of random numbers and cached functions have these.
_MARKS_OF_DATA = "__array__", "state_dict", "random", "cache_info"


def share_data(first: str, second: str) -> bool:
    """Tell whether the code of two sides has a module in common that holds more than functions and plain values."""
    files = [str(user_code.get_file(each)) for each in (first, second)]
    shared = set.intersection(*(set(code.files) for code in IMPORTER.find_code_of(files).values()))
    packages = user_code.get_scope(second).packages.values()
    modules = [*sys.modules.values(), *(module for package in packages for module in package.modules.values())]
    return any(_is_data(list(vars(x).values()), depth=3) for x in modules if get_attribute(x, "__file__") in shared)


def _is_data(value: object, depth: int) -> bool:
    if isinstance(value, dict | list | tuple):
        return depth > 0 and any(_is_data(x, depth - 1) for x in (value.values() if isinstance(value, dict) else value))
    return not isinstance(value, ModuleType) and any(hasattr(type(value), mark) for mark in _MARKS_OF_DATA)
