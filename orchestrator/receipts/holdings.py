"""A module may keep what another has read, as a shared table of weights does. That shows in what it holds."""

import gc
from collections import deque
from types import ModuleType, SimpleNamespace

_CONTAINERS = dict, list, set, tuple, deque, SimpleNamespace
_DEPTH = 4


class Holdings:
    def __init__(self) -> None:
        self._modules: dict[ModuleType, tuple[str, int]] = {}  # Each has its file, and a hash of what it held.

    def add(self, module: ModuleType, file: str) -> None:
        if module not in self._modules:
            self._modules[module] = file, _hash_holdings(module)

    def take_changed(self) -> set[str]:
        """Return the files of the modules that hold other objects than they did when last asked."""
        before = self._modules
        self._modules = {module: (file, _hash_holdings(module)) for module, (file, _) in before.items()}
        return {file for module, (file, held) in before.items() if held != self._modules[module][1]}


def _hash_holdings(module: ModuleType) -> int:
    """Look into containers, caches and the module's own classes. No code of theirs runs."""
    names = vars(module).copy()
    level = [value for name, value in names.items() if not name.startswith("__") and type(value) is not ModuleType]
    held = {id(value) for value in level}
    for _ in range(_DEPTH):
        inner = {id(each): each for each in gc.get_referents(*(x for x in level if _may_hold(x, module.__name__)))}
        level = [inner[key] for key in inner.keys() - held]
        held |= inner.keys()
    return hash(frozenset(held))


def _may_hold(value: object, module: str) -> bool:
    kind = value if issubclass(type(value), type) else type(value)
    return issubclass(type(value), _CONTAINERS) or kind.__module__ in (module, "functools")
