"""Hold a case key where it stands in a file, and its value once that is validated."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from orchestrator.plan.keys import KEY_TYPES, get_adapter
from orchestrator.plan.mistakes import Route
from orchestrator.plan.planner import ENCODED_KEYS
from orchestrator.suite.suite_file import SuiteFile
from orchestrator.suite.variables import UnresolvedError


class Valid(NamedTuple):
    value: Any  # None unsets the key.
    encoded: str | None = None  # The value as JSON, if the plan needs that.
    paths: Sequence[str] = ()  # The files and hub files that it names.


class KeyEntry:
    """Cases that share a default, or an axis's value, share its entry, which is then validated once for them all."""

    __slots__ = ("_by_need", "_file", "_key", "raw", "route", "varies")

    def __init__(self, file: SuiteFile, key: str, raw: Any, route: Route, *, is_filled: bool = False) -> None:
        """Pass `is_filled` if the variables in `raw` are filled in already."""
        self._file, self._key, self.raw, self.route = file, key, raw, route
        self.varies = not is_filled and file.varies(raw)
        self._by_need: dict[bool, Valid | None] = {}

    def validate(self, point: Mapping[str, Any], *, need_files: bool) -> Valid | None:
        """Validate the value at a point of the matrix. Return None once its mistakes are reported."""
        if self.varies:
            try:
                return self._validate_value(self._file.variables.substitute(self.raw, self.route, point), need_files)
            except UnresolvedError:
                return None
        if need_files not in self._by_need:
            self._by_need[need_files] = self._validate_value(self.raw, need_files)
        return self._by_need[need_files]

    def _validate_value(self, raw: Any, need_files: bool) -> Valid | None:
        if raw is None:
            return Valid(None)
        validate = get_adapter(self._key).validate_python
        checked = self._file.validate(KEY_TYPES[self._key], validate, raw, self.route, need_files=need_files)
        if checked is None:
            return None
        value, paths = checked
        if self._key not in ENCODED_KEYS:
            return Valid(value)
        return Valid(value, json.dumps(get_adapter(self._key).dump_python(value, exclude_unset=True)), paths)


Layer = dict[str, KeyEntry]


def build_layer(file: SuiteFile, mapping: dict[str, Any], route: Route, keys: tuple[str, ...]) -> Layer:
    return {key: KeyEntry(file, key, raw, (*route, key)) for key, raw in mapping.items() if key in keys}
