"""Expand a case's `matrix` and `overrides` into points, and the keys that each point sets."""

import difflib
import itertools
import math
from collections.abc import Iterator
from typing import Any

from orchestrator.common.wording import suggest
from orchestrator.plan.keys import CASE_KEYS, KEY_TYPES
from orchestrator.plan.mistakes import Route
from orchestrator.suite.document import as_text
from orchestrator.suite.suite_file import KeyEntry, Layer, SuiteFile, build_layer
from orchestrator.suite.variables import UnresolvedError, find_variables

Point = dict[str, Any]  # Axis → its value.
When = dict[str, list[Any]]  # Axis, variable or key → the values at which an override applies.
_OVERRIDE_KEYS = tuple(key for key in KEY_TYPES if key != "name")


class Matrix:
    def __init__(self, file: SuiteFile, keys: Layer, axes: KeyEntry | None, overrides: KeyEntry | None) -> None:
        """`keys` holds the case's other keys."""
        self._file, self._keys = file, keys
        self._axes: dict[str, list[Any]] = {}
        self._key_axes: dict[str, list[KeyEntry]] = {}  # These axes set a key, besides being variables.
        self._fixed_axes: set[str] = set()  # No variable changes these axes' values.
        self._overrides: list[tuple[When, Layer]] = []
        self.route = axes.route if axes else ()
        self.is_sound = True
        for entry, read in ((axes, self._read_axes), (overrides, self._read_overrides)):
            try:
                if entry and entry.raw is not None:
                    read(entry.raw, entry.route)
            except UnresolvedError:
                self.is_sound = False
        self.unused_axes = self._find_unused_axes([*keys.values(), *filter(None, [overrides])]) if self._axes else []

    def __len__(self) -> int:
        return min(math.prod(map(len, self._axes.values())), 2**62)

    def _refuse(self, route: Route, message: str, *, at_key: bool = False) -> None:
        self._file.report(route, message, at_key=at_key)
        self.is_sound = False

    def _read_axes(self, raw: Any, route: Route) -> None:
        matrix = self._file.variables.substitute(raw, route, {})
        if not isinstance(matrix, dict):
            self._refuse(route, "a matrix is a mapping of names to lists")
            return
        for key, values in matrix.items():
            if key == "name" or (key in CASE_KEYS and key not in KEY_TYPES):
                self._refuse((*route, key), f"`{key}` can't be an axis of a matrix", at_key=True)
            elif values == [] or isinstance(values, dict):
                self._refuse((*route, key), "an axis needs a list of one or more values")
            else:
                self._axes[key] = values if isinstance(values, list) else [values]
        self._fixed_axes = {key for key in self._axes if isinstance(raw, dict) and not self._file.varies(raw[key])}
        self._key_axes = {
            key: [KeyEntry(self._file, key, value, (*route, key, i), is_filled=True) for i, value in enumerate(values)]
            for key, values in self._axes.items()
            if key in KEY_TYPES
        }

    def _read_overrides(self, raw: Any, route: Route) -> None:
        if not isinstance(raw, list):
            self._refuse(route, "`overrides` must be a list")
            return
        for i, entry in enumerate(raw):
            here = (*route, i)
            if not (isinstance(entry, dict) and isinstance(entry.get("when"), dict)):
                self._refuse(here, "an override is a mapping with `when: {axis: value}`")
                continue
            self.is_sound &= self._file.check_keys(entry, here, ("when", *_OVERRIDE_KEYS))
            when = self._file.variables.substitute(entry["when"], (*here, "when"), {})
            wanted = {key: self._list_choices(key, value) for key, value in when.items()}
            if route[0] != "defaults":  # One that all cases share needn't apply to each.
                self._check_when(wanted, (*here, "when"))
            self._overrides.append((wanted, build_layer(self._file, entry, here, _OVERRIDE_KEYS)))

    def _list_choices(self, key: str, value: Any) -> list[Any]:
        """List what `when` accepts: any item of a list, unless that list is itself one of the axis's values."""
        return value if isinstance(value, list) and value not in self._axes.get(key, ()) else [value]

    def _check_when(self, wanted: When, route: Route) -> None:
        for key, choices in wanted.items():
            if key not in self._axes and key not in self._file.variables.declared and key not in self._keys:
                advice = suggest(key, [*self._axes, *self._file.variables.declared])
                self._refuse((*route, key), f"{key!r} is not in the matrix or in `vars`; {advice}", at_key=True)
            elif key in self._fixed_axes:
                for choice in choices:
                    if choice not in self._axes[key]:
                        advice = suggest(as_text(choice), map(as_text, self._axes[key]))
                        self._refuse((*route, key), f"the matrix has no {key} {as_text(choice)!r}; {advice}")

    def _find_unused_axes(self, entries: list[KeyEntry]) -> list[str]:
        """Find the axes that nothing reads. With such a `backend: [cpu, cuda]`, the CPU would pass for both."""
        used = {*self._key_axes, *(key for when, _ in self._overrides for key in when)}
        used |= {name for entry in entries if entry.varies for name in find_variables(entry.raw)}
        unused = [axis for axis in self._axes if axis not in used]
        for axis in unused:
            near = difflib.get_close_matches(axis.lower(), KEY_TYPES, n=1, cutoff=0.8)
            if near and axis not in self._file.variables_read:
                message = f"the axis {axis!r} is no case key, and nothing uses it; did you mean {near[0]!r}?"
                self._refuse((*self.route, axis), message, at_key=True)
        return unused

    def expand(self) -> Iterator[tuple[Point, Layer]]:
        """Yield each point with the case's keys as they are there."""
        if not (self._axes or self._overrides):  # Most cases have neither, and this is quicker.
            yield {}, self._keys
            return
        for indices in itertools.product(*(range(len(values)) for values in self._axes.values())):
            chosen = dict(zip(self._axes, indices, strict=True))
            point = {axis: self._axes[axis][i] for axis, i in chosen.items()}
            keys = self._keys | {axis: entries[chosen[axis]] for axis, entries in self._key_axes.items()}
            for when, overriding in self._overrides:
                if self._applies(when, point):
                    keys |= overriding
            yield point, keys

    def _applies(self, when: When, point: Point) -> bool:
        variables = self._file.variables
        for key, choices in when.items():
            try:
                if key in point or key in variables.declared:
                    value = variables.look_up(key, self.route, point)
                else:
                    entry = self._keys.get(key)
                    value = entry and variables.substitute(entry.raw, entry.route, point)
            except UnresolvedError:
                return False
            if value not in choices:
                return False
        return True
