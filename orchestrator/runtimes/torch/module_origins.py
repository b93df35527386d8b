"""A function that prunes or quantises a global module in place changes it for every other side that holds it too."""

import contextlib
import weakref
import zlib
from collections.abc import Iterable
from typing import Any

_Names = weakref.WeakKeyDictionary[Any, set[str]]
# Each maps a module to the models, by name, that are that module, that hold it, and whose function may have changed it.
_given, _held, _changed = _Names(), _Names(), _Names()


def take_stock(torch: Any, values: Iterable[Any]) -> dict[Any, list[object]]:
    """Describe each layer of the modules among these values, so that a change to one shows."""
    layers = {layer for value in values if isinstance(value, torch.nn.Module) for layer in value.modules()}
    return {layer: _describe(torch, layer) for layer in layers}


def find_entangled(torch: Any, name: str, module: Any, before: dict[Any, list[object]] | None) -> str | None:
    """Note a model, and return another that is the same module, or shares a layer that either may have changed.

    `before` is None if no function made it. A layer that isn't in there may come from a cache, or another file.
    """
    changed = [layer for layer, stock in (before or {}).items() if _describe(torch, layer) != stock]
    changed += [layer for layer in module.modules() if before is not None and layer not in before]
    for names, modules in ((_given, [module]), (_held, module.modules()), (_changed, changed)):
        for each in modules:
            names.setdefault(each, set()).add(name)
    others = _given[module].union(
        *(_changed.get(layer, ()) for layer in module.modules()), *(_held.get(layer, ()) for layer in changed)
    )
    return min(others - {name}, default=None)


def _describe(torch: Any, layer: Any) -> list[object]:
    weights = (_hash(torch, each) for each in layer.parameters(recurse=False))
    return [type(layer), *map(id, layer.children()), *weights]


def _hash(torch: Any, tensor: Any) -> int:
    """A write through `.data` leaves no other trace than the values."""
    with contextlib.suppress(Exception):  # A subclass or a meta tensor may have no bytes to show.
        return zlib.crc32(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy(), id(tensor) % 2**32)
    return id(tensor)
