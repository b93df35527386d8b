"""Exporters flatten a sequence into an output for each item. `NAME.0`, `NAME.1`… name those of a whole one."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any

from orchestrator.common.dtypes import Values, index_parts
from orchestrator.execution.outputs.gathering import Gathered
from orchestrator.tensors.sources import Inline, Ready, Unread


def flatten(outputs: Values, wanted: Collection[str]) -> Values:
    """Take apart the outputs of which `wanted` names an item."""
    absent = [name for name in wanted if "." in name and name not in outputs]
    return _take_apart(outputs, list_parents(absent)) if absent else outputs


def list_parents(names: Iterable[str]) -> set[str]:
    """Return the sequences and maps of which these could be items, at any depth."""
    return {name[:at] for name in names for at, character in enumerate(name) if character == "."}


def _take_apart(outputs: Values, parents: set[str]) -> Values:
    flat: Values = {}
    for name, value in outputs.items():
        items = _split_items(value) if name in parents else None
        if items is None:
            flat[name] = value
        else:
            flat |= _take_apart({f"{name}.{key}": item for key, item in items.items()}, parents)
    return flat


def _split_items(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Gathered):
        return value.split_items()
    source = value.source if isinstance(value, Unread) else value
    if isinstance(source, Inline):
        items = _split_items(source.values)
        return items and {key: dataclasses.replace(source, values=item, shape=None) for key, item in items.items()}
    value = source.value if isinstance(source, Ready) else value
    return index_parts(value) if isinstance(value, list | dict) else None
