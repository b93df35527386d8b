"""Expand one entry of `cases`, by its matrix, overrides and `discover`, into planned cases."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code
from orchestrator.datasets.dumps.onnx_node_tests import prepare_node_tests
from orchestrator.plan.encoding import Encoded
from orchestrator.plan.keys import CASE_KEYS, Case
from orchestrator.plan.mistakes import Mistake, Route
from orchestrator.plan.planner import Planner
from orchestrator.plan.plans import Plan
from orchestrator.suite.document import as_text
from orchestrator.suite.matrix import Matrix, Point
from orchestrator.suite.suite_file import KeyEntry, Layer, SuiteFile, build_layer
from orchestrator.suite.variables import UnresolvedError
from orchestrator.system.folder_walk import walk_following_links
from orchestrator.tensors.files.tensor_files import explain_read_errors, load_json, to_natural_key
from orchestrator.tensors.files.text_files import read_numbered_lines

Purpose = Literal["run", "validate", "record"]  # To `validate`, a missing file is a mistake too.
NODE_TESTS = "onnx://node"
_USUAL_ATOL = 1e-7
_CONFIG_KEYS = {"per_sample_tolerance": "atol", "relative_per_sample_tolerance": "rtol", "atol": "atol", "rtol": "rtol"}


@dataclass(slots=True)
class PlannedCase:
    id: str
    plan: Plan
    encoded: Encoded  # The plan, for a worker.
    folder: Path  # This folder holds the case's suite file.
    matrix: dict[str, str]
    base_id: str  # Without the matrix part.
    description: str | None
    tags: list[str] | None
    paths: list[str]  # The files and hub files that its keys name.
    known_failures: Path | None = None
    is_known_failure: bool = False  # That file lists it.


class Template:
    def __init__(self, file: SuiteFile, defaults: Layer, index: int, planner: Planner, *, need_files: bool) -> None:
        self.file, self.route = file, ("cases", index)
        self._planner, self._need_files = planner, need_files
        self._folders: Mapping[str, Path | None] = {"": None}  # `discover` replaces this with what it finds.
        self._is_sound = True  # Once false, mistakes that may only follow from the first are not reported.
        raw, keys = file.cases[index], Layer()
        if isinstance(raw, dict):
            self._is_sound = file.check_keys(raw, self.route, CASE_KEYS)
            keys = defaults | build_layer(file, raw, self.route, CASE_KEYS)
            if not _is_set(keys, "name"):
                self._refuse(self.route, "`name` is missing")
        else:
            self._refuse(self.route, "a case is a mapping, with a `name`")
        axes, overrides, self._discover = (keys.pop(key, None) for key in ("matrix", "overrides", "discover"))
        self._matrix = Matrix(file, keys, axes, overrides)
        self._is_sound &= self._matrix.is_sound
        if self._discover and self._discover.raw is not None:
            self._find_folders(self._discover)

    def __len__(self) -> int:
        return min(len(self._matrix) * len(self._folders or [0]), 2**62)

    def _refuse(self, route: Route, message: str) -> None:
        self.file.report(route, message)
        self._is_sound = False

    def _find_folders(self, entry: KeyEntry) -> None:
        self._folders = {}
        try:
            where = self.file.variables.substitute(entry.raw, entry.route, {})
            if not isinstance(where, str) or (where.startswith("onnx:") and where != NODE_TESTS):
                raise DataError(f"`discover` takes a folder, or {NODE_TESTS}")
            root = prepare_node_tests() if where == NODE_TESTS else Path(self.file.resolve_path(where))
        except UnresolvedError:
            self._is_sound = False
            return
        except (DataError, OSError) as error:
            self._refuse(entry.route, str(error))
            return
        self._folders = find_test_folders(root)
        if not self._folders and self._need_files:
            self._refuse(entry.route, f"{root} {'holds no ONNX test folder' if root.is_dir() else 'is not a folder'}")
        elif not self._folders:  # A run makes this one case's error.
            self._folders = {"": root}

    def plan_cases(self) -> Iterator[PlannedCase]:
        for folder_name, folder in self._folders.items():
            for point, stated in self._matrix.expand():
                keys = stated | self._discover_keys(folder, stated) if folder else stated
                if planned := self._plan(point, keys, folder_name):
                    yield planned

    def _discover_keys(self, folder: Path, keys: Layer) -> Layer:
        assert self._discover is not None
        route = self._discover.route
        found = {"model": str(folder / "model.onnx"), "dataset": {"format": "onnx", "folder": str(folder)}}
        for key in ("model", "inputs", "dataset", "actual"):
            if _is_set(keys, key):
                self._refuse(keys[key].route, f"`discover` brings its own models and data, so `{key}` can't be set")
        if not _is_set(keys, "compare"):
            try:
                found["compare"] = read_default_check(folder)
            except DataError as error:
                self._refuse(route, str(error))
        return {key: KeyEntry(self.file, key, value, route, is_filled=True) for key, value in found.items()}

    def _plan(self, point: Point, keys: Layer, folder_name: str) -> PlannedCase | None:
        skip = keys["skip"].validate(point, need_files=False) if "skip" in keys else None
        need_files = self._need_files and not (skip and skip.value)
        checked = {key: entry.validate(point, need_files=need_files) for key, entry in keys.items()}
        valid = {key: each for key, each in checked.items() if each is not None and each.value is not None}
        case = Case(**{key: each.value for key, each in valid.items()})
        stated = {key: each.encoded for key, each in valid.items() if each.encoded}
        plan, encoded, mistakes, idle_keys = self._planner.plan(case, stated)
        plan.allow_warnings = (*self.file.allow_warnings, *plan.allow_warnings)
        if self._is_sound and None not in checked.values():
            for mistake in mistakes:
                self.file.report(self._locate(mistake, keys), mistake.message, at_key=mistake.at_key)
        if not plan.skip:
            self._warn_of_what_has_no_effect(plan, idle_keys, keys)
        if not case.name:
            return None
        if "\n" in case.name or "\r" in case.name:
            self.file.report(keys["name"].route, "a name must be one line")
        base_id = f"{case.name}/{folder_name}" if folder_name else case.name
        labels = {key: as_text(value) for key, value in point.items()}
        suffix = f"[{','.join(f'{key}={text}' for key, text in labels.items())}]" if labels else ""
        paths = [path for each in valid.values() for path in each.paths]
        return PlannedCase(
            base_id + suffix, plan, encoded, self.file.folder, labels, base_id, case.description, case.tags, paths
        )

    def _locate(self, mistake: Mistake, keys: Layer) -> Route:
        entry = keys.get(str(mistake.route[0])) if mistake.route else None
        return (*entry.route, *mistake.route[1:]) if entry else self.route

    def _warn_of_what_has_no_effect(self, plan: Plan, idle_keys: list[Mistake], keys: Layer) -> None:
        for axis in self._matrix.unused_axes:
            message = f"nothing uses the axis {axis!r}, so its values all run the same; read it as ${{{axis}}}"
            self.file.warn((*self._matrix.route, axis), message, Code.UNUSED_AXIS, plan.allow_warnings)
        for idle in idle_keys:
            place = self._locate(idle, keys)
            if place[0] != "defaults" or place[1] == "matrix":  # A default needn't apply to each case.
                self.file.warn(place, idle.message, Code.UNUSED_KEY, plan.allow_warnings)


def _is_set(keys: Layer, key: str) -> bool:
    return key in keys and keys[key].raw is not None


def find_test_folders(root: Path) -> dict[str, Path]:
    """Find the test folders, by their path below `root`. One that lacks its model or data is kept, to fail."""
    found = []
    for parent, folders, files in walk_following_links(root):
        if "model.onnx" in files or any(name.startswith("test_data_set_") for name in folders):
            found.append(Path(parent))
            folders.clear()
        folders[:] = [name for name in folders if not name.startswith(".")]
    return {
        each.relative_to(root).as_posix() if each != root else root.name: each
        for each in sorted(found, key=to_natural_key)
    }


def read_default_check(folder: Path) -> dict[str, Any]:
    bounds: dict[str, Any] = {"rtol": 1e-3, "atol": _USUAL_ATOL}
    if (file := folder / "data.json").exists():
        stated = load_json(file)
        with explain_read_errors(file):
            bounds |= {key: float(stated[key]) for key in bounds if key in stated}
    elif (file := folder / "config.txt").exists():  # ONNX Runtime's `key:value` lines.
        for number, line in read_numbered_lines(file):
            key, *rest = re.split(r"\s*[:=]\s*", line, maxsplit=1)
            if key in _CONFIG_KEYS:
                try:
                    bounds[_CONFIG_KEYS[key]] = float(*rest or [""])
                except ValueError:
                    raise DataError(f"{file}:{number}: {key} needs a number") from None
    if bounds["atol"] == _USUAL_ATOL:  # Nobody chose it for these values.
        bounds["max_atol"] = "1%"
    return {"mode": "tolerance", **bounds, "nonfinite": "match_all"}
