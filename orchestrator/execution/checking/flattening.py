"""Exporters flatten a sequence into an output for each item. `NAME.0`, `NAME.1`… name those of a whole one."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any

from orchestrator.common.dtypes import Values
from orchestrator.execution.batches.regrouping import Gathered
from orchestrator.tensors.sources import Inline, Ready, Unread


def flattened(outputs: Values, wanted: Collection[str]) -> Values:
    """With those taken apart of which `wanted` names an item."""
    absent = [name for name in wanted if "." in name and name not in outputs]
    return _taken_apart(outputs, parents_of(absent)) if absent else outputs


def parents_of(names: Iterable[str]) -> set[str]:
    """The sequences and maps of which these could be items, at any depth."""
    return {name[:at] for name in names for at, character in enumerate(name) if character == "."}


def _taken_apart(outputs: Values, parents: set[str]) -> Values:
    flat: Values = {}
    for name, value in outputs.items():
        items = _items_of(value) if name in parents else None
        if items is None:
            flat[name] = value
        else:
            flat |= _taken_apart({f"{name}.{key}": item for key, item in items.items()}, parents)
    return flat


def _items_of(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Gathered):
        return value.items()
    source = value.source if isinstance(value, Unread) else value
    if isinstance(source, Inline):
        items = _items_of(source.values)
        return items and {key: dataclasses.replace(source, values=item, shape=None) for key, item in items.items()}
    value = source.value if isinstance(source, Ready) else value
    return dict(enumerate(value)) if isinstance(value, list) else value if isinstance(value, dict) else None
