"""Encode a plan as JSON, a field at a time, so that one shared by many cases is written and read once."""

import dataclasses
import functools
import json
from typing import Any

from pydantic import TypeAdapter

from orchestrator.plan.plans import Plan
from orchestrator.specs.paths import Resolver

Encoded = dict[str, str]  # A field's name → its value as JSON.
_TYPES: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(Plan) if field.init}
# The fields that cross to a worker just as the suite states them. The sides cross too.
AS_STATED = frozenset(
    {"inputs", "dataset", "preprocess", "actual", "pool", "postprocess", "expected", "labels", "rename"}
    | {"compare", "unchecked", "benchmark", "files", "generate", "sweep"}
)
_LONGEST_CACHED = 4096


@functools.cache
def _get_adapter(field: str) -> TypeAdapter[Any]:
    return TypeAdapter(_TYPES[field])


def encode(field: str, value: Any) -> str:
    return json.dumps(_get_adapter(field).dump_python(value, exclude_unset=True))


def decode(encoded: Encoded) -> Plan:
    values = {
        field: _decode_cached(field, text) if len(text) < _LONGEST_CACHED else _decode(field, text)
        for field, text in encoded.items()
    }
    return Plan(**values)


def _decode(field: str, text: str, resolver: Resolver | None = None) -> Any:
    return _get_adapter(field).validate_python(json.loads(text), context=resolver)


_decode_cached = functools.lru_cache(maxsize=512)(_decode)


def replace_paths(encoded: Encoded, resolver: Resolver) -> Encoded:
    """Replace each path, and each hub file, by what `resolver` makes of it."""
    return {field: encode(field, _decode(field, text, resolver)) for field, text in encoded.items()}


@functools.lru_cache(maxsize=512)
def list_paths(field: str, text: str) -> list[str]:
    """List the paths and hub files that one field names."""
    named: list[str] = []

    def note(path: str) -> str:
        named.append(path)
        return path

    _decode(field, text, note)
    return named
