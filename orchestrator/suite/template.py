"""One entry of `cases`, and the cases that its matrix, overrides and `discover` make of it."""

import difflib
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from orchestrator.data.onnx_node_tests import node_tests_folder
from orchestrator.errors import DataError
from orchestrator.suite import discovery
from orchestrator.suite.case import CASE_KEYS, KEY_TYPES, Case
from orchestrator.suite.coherence import incoherences
from orchestrator.suite.document import Route
from orchestrator.suite.scalars import as_text
from orchestrator.suite.suite_file import SuiteFile, Valid
from orchestrator.suite.variables import UnresolvedError
from orchestrator.wording import suggest

_OVERRIDE_KEYS = ("when", *(key for key in KEY_TYPES if key != "name"))
Purpose = Literal["run", "validate", "record"]  # To `validate`, a missing file is a mistake too.
Layer = dict[str, tuple[Any, Route]]  # Key → its value, and where that stands.


@dataclass(slots=True)
class ResolvedCase:
    id: str
    case: Case
    encoded: dict[str, str]  # The case's keys as JSON, for a worker.
    folder: Path  # Of the file that holds it.
    matrix: dict[str, str]
    base_id: str  # Without the matrix part.
    known_failures: Path | None = None


@dataclass(slots=True)
class _Override:
    when: dict[str, list[Any]]
    keys: Layer


class Template:
    def __init__(self, file: SuiteFile, index: int, purpose: Purpose) -> None:
        self.file, self.route = file, ("cases", index)
        self._need_files, self._recording = purpose == "validate", purpose == "record"
        self._keys: Layer = {}
        self._axes: dict[str, list[Any]] = {}
        self._overrides: list[_Override] = []
        self._folders: dict[str, Path] | None = None
        self._sound = True  # Once false, mistakes that may only follow from the first are not reported.
        raw = file.cases[index]
        if not isinstance(raw, dict):
            self._refuse(self.route, "a case is a mapping, with a `name`")
            return
        self._sound = file.known_keys(raw, self.route, CASE_KEYS)
        self._keys = _layer(file.defaults, ("defaults",), CASE_KEYS) | _layer(raw, self.route, CASE_KEYS)
        if self._keys.get("name", (None,))[0] is None:
            self._refuse(self.route, "`name` is missing")
        for key, read in (
            ("matrix", self._read_matrix),
            ("overrides", self._read_overrides),
            ("discover", self._discover),
        ):
            value, route = self._keys.pop(key, (None, ()))
            try:
                if value is not None:
                    read(value, route)
            except UnresolvedError:
                self._sound = False
        self._refuse_misspelt_axes()

    def _refuse_misspelt_axes(self) -> None:
        """`devices: [cpu, cuda]` would be a variable that nothing reads, and the CPU would pass for both."""
        for axis in self._axes.keys() - KEY_TYPES.keys() - {key for each in self._overrides for key in each.when}:
            near = difflib.get_close_matches(axis.lower(), KEY_TYPES, n=1, cutoff=0.8)
            if near and not re.search(rb"\$\{\s*" + re.escape(axis.encode()), self.file.document.raw):
                message = f"the axis {axis!r} is no case key, and nothing uses it; did you mean {near[0]!r}?"
                self._refuse((*self._matrix_route, axis), message, at_key=True)

    def __len__(self) -> int:
        return min(math.prod(map(len, self._axes.values())) * len(self._folders or [0]), 2**62)

    def _refuse(self, route: Route, message: str, *, at_key: bool = False) -> None:
        self.file.report(route, message, at_key=at_key)
        self._sound = False

    def _read_matrix(self, raw: Any, route: Route) -> None:
        self._matrix_route = route
        matrix = self.file.variables.substitute(raw, route, {})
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
        self._fixed_axes = {key for key in self._axes if isinstance(raw, dict) and not self.file.varies(raw[key])}

    def _read_overrides(self, raw: Any, route: Route) -> None:
        if not isinstance(raw, list):
            self._refuse(route, "`overrides` must be a list")
            return
        for i, entry in enumerate(raw):
            here = (*route, i)
            if not (isinstance(entry, dict) and isinstance(entry.get("when"), dict)):
                self._refuse(here, "an override is a mapping with `when: {axis: value}`")
                continue
            self._sound &= self.file.known_keys(entry, here, _OVERRIDE_KEYS)
            when = self.file.variables.substitute(entry["when"], (*here, "when"), {})
            wanted = {key: self._choices(key, value) for key, value in when.items()}
            if route[0] != "defaults":  # One that all cases share needn't apply to each.
                self._check_when(wanted, (*here, "when"))
            self._overrides.append(_Override(wanted, _layer(entry, here, _OVERRIDE_KEYS[1:])))

    def _choices(self, key: str, value: Any) -> list[Any]:
        """A list means any of its items, unless it is itself one of the axis's values."""
        return value if isinstance(value, list) and value not in self._axes.get(key, ()) else [value]

    def _check_when(self, wanted: dict[str, list[Any]], route: Route) -> None:
        for key, choices in wanted.items():
            if key not in self._axes and key not in self.file.variables and key not in self._keys:
                valid = [*self._axes, *self.file.variables.names()]
                self._refuse(
                    (*route, key), f"{key!r} is not in the matrix or in `vars`; {suggest(key, valid)}", at_key=True
                )
            elif key in self._axes and key in self._fixed_axes:
                for choice in choices:
                    if choice not in self._axes[key]:
                        advice = suggest(as_text(choice), map(as_text, self._axes[key]))
                        self._refuse((*route, key), f"the matrix has no {key} {as_text(choice)!r}; {advice}")

    def _discover(self, raw: Any, route: Route) -> None:
        self._discover_route, self._folders = route, {}
        where = self.file.variables.substitute(raw, route, {})
        if not isinstance(where, str) or (where.startswith("onnx:") and where != discovery.NODE_TESTS):
            self._refuse(route, f"`discover` takes a folder, or {discovery.NODE_TESTS}")
            return
        for key in ("model", "inputs", "dataset", "actual"):
            if self._keys.get(key, (None,))[0] is not None:
                self._refuse(self._keys[key][1], f"`discover` brings its own models and data, so `{key}` can't be set")
        try:
            root = node_tests_folder() if where == discovery.NODE_TESTS else Path(self.file.resolve_path(where))
        except (DataError, OSError) as error:
            self._refuse(route, str(error))
            return
        self._folders = discovery.find_test_folders(root)
        if not self._folders and self._need_files:
            self._refuse(route, f"{root} {'holds no ONNX test folder' if root.is_dir() else 'is not a folder'}")
        elif not self._folders:  # In a run, it is one case's error.
            self._folders = {"": root}

    def cases(self) -> Iterator[ResolvedCase]:
        folders: dict[str, Path] | dict[str, None] = {"": None} if self._folders is None else self._folders
        for folder_name, folder in folders.items():
            for indices in itertools.product(*(range(len(values)) for values in self._axes.values())):
                if resolved := self._resolve(dict(zip(self._axes, indices, strict=True)), folder_name, folder):
                    yield resolved

    def _resolve(self, indices: dict[str, int], folder_name: str, folder: Path | None) -> ResolvedCase | None:
        point = {key: self._axes[key][i] for key, i in indices.items()}
        keys = dict(self._keys)
        # Values made here, unlike those that stand in the file, have their variables filled in already.
        made = {key: (point[key], (*self._matrix_route, key, i)) for key, i in indices.items() if key in KEY_TYPES}
        for override in self._overrides:
            if self._applies(override, point):
                keys |= override.keys
                made = {key: each for key, each in made.items() if key not in override.keys}
        if folder is not None:
            made |= self._discovered_keys(folder, keys | made)

        def check(key: str, *, need_files: bool) -> Valid | None:
            if key in made:
                return self.file.made_value(key, *made[key], need_files=need_files)
            return self.file.case_value(key, *keys[key], point, need_files=need_files)

        skip = check("skip", need_files=False) if "skip" in keys or "skip" in made else None
        need_files = self._need_files and not (skip and skip.value)
        checked = {key: check(key, need_files=need_files) for key in keys | made}
        valid = {key: each for key, each in checked.items() if each is not None and each.value is not None}
        case = Case(**{key: each.value for key, each in valid.items()})
        if self._sound and None not in checked.values():
            for route, message, at_key in incoherences(case, recording=self._recording):
                origin = (keys | made).get(str(route[0])) if route else None
                self.file.report((*origin[1], *route[1:]) if origin else self.route, message, at_key=at_key)
        if not case.name:
            return None
        if any(mark in case.name for mark in "\n\r"):
            self.file.report(keys["name"][1], "a name must be one line")
        base_id = f"{case.name}/{folder_name}" if folder_name else case.name
        labels = {key: as_text(value) for key, value in point.items()}
        suffix = f"[{','.join(f'{key}={text}' for key, text in labels.items())}]" if labels else ""
        encoded = {key: each.encoded for key, each in valid.items() if key not in _FOR_THE_PARENT}
        return ResolvedCase(base_id + suffix, case, encoded, self.file.folder, labels, base_id)

    def _applies(self, override: _Override, point: dict[str, Any]) -> bool:
        for key, choices in override.when.items():
            try:
                if key in point or key in self.file.variables:
                    value = self.file.variables.value_of(key, self.route, point)
                else:
                    value = self.file.variables.substitute(*self._keys.get(key, (None, ())), point)
            except UnresolvedError:
                return False
            if value not in choices:
                return False
        return True

    def _discovered_keys(self, folder: Path, keys: Layer) -> Layer:
        made = discovery.keys_for(folder)
        if keys.get("compare", (None,))[0] is None:
            try:
                made["compare"] = discovery.default_check(folder)
            except DataError as error:
                self._refuse(self._discover_route, str(error))
        return {key: (value, self._discover_route) for key, value in made.items()}


_FOR_THE_PARENT = frozenset({"name", "description", "tags", "xfail", "skip", "if_unavailable", "retries"})


def _layer(mapping: dict[str, Any], route: Route, valid: tuple[str, ...]) -> Layer:
    return {key: (value, (*route, key)) for key, value in mapping.items() if key in valid}
