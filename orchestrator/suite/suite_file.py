"""Read one suite file's top level, and validate the keys of its cases."""

import functools
import json
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, ValidationError

from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import suggest
from orchestrator.plan.keys import KEY_TYPES, Device, WarningCodes, get_adapter
from orchestrator.plan.mistakes import Route, explain
from orchestrator.plan.planner import ENCODED_KEYS
from orchestrator.specs.fields import Count
from orchestrator.specs.paths import FilePath, MissingFileError, is_on_hub
from orchestrator.specs.tensor_specs import Spec, Text
from orchestrator.suite.document import Document
from orchestrator.suite.problems import Problem, SuiteNotice, format_path
from orchestrator.suite.variables import FromCommandLine, UnresolvedError, Variables, find_variables, mentions_variable
from orchestrator.tensors.from_specs import RECORD_ADVICE

_BODY = {"vars": dict, "defaults": dict, "cases": list}


class DeviceSettings(Spec):
    slots: Count = Field(description="How many cases may use the device at once.")


class Header(Spec):
    """The header is the top-level keys, but for those that hold cases."""

    version: Literal[1] = 1
    name: Annotated[Text, Field(min_length=1)] | None = Field(
        None, description="By default, the folder's or the file's."
    )
    description: Text | None = None
    include: list[FilePath] = Field([], description="Suite files whose cases are added.")
    known_failures: FilePath | None = Field(None, description="A YAML file: exact case id → `xfail`.")
    devices: dict[Device, DeviceSettings] = Field({}, description="An accelerator has one slot unless told.")
    allow_warnings: WarningCodes = Field([], description="Doubts and warnings to accept, here and in includes.")


TOP_KEYS = (*Header.model_fields, *_BODY)


class SuiteFile:
    def __init__(
        self, path: Path, given: Mapping[str, Any], problems: set[Problem], includer: "SuiteFile | None" = None
    ) -> None:
        self.document = Document(path, problems)
        self.report = self.document.report
        self.folder = path.parent
        self.warnings: dict[tuple[Route, Code], SuiteNotice] = {}
        data = self.document.data
        if not isinstance(data, dict):
            self.report((), "the suite is empty" if data is None else "a suite is a mapping, with a list of `cases`")
            data = {}
        elif "cases" not in data and "include" not in data:
            self.report((), "`cases` is missing")
        self.check_keys(data, (), TOP_KEYS)
        self.defaults: dict[str, Any] = self._read_part(data, "defaults")
        self.cases: list[Any] = self._read_part(data, "cases")
        about = data.get("description")
        about = f"\n  {about.strip()}" if isinstance(about, str) else ""
        self.variables = Variables(self._read_part(data, "vars"), given, self.report, about)
        self.header = self._read_header({key: data[key] for key in Header.model_fields if data.get(key) is not None})
        self.allow_warnings: list[Code] = [*(includer.allow_warnings if includer else ()), *self.header.allow_warnings]
        own_list = [Path(self.header.known_failures)] if self.header.known_failures else []
        self.known_failures: list[Path] = [*(includer.known_failures if includer else ()), *own_list]

    def _read_part(self, data: dict[str, Any], key: str) -> Any:
        kind, value = _BODY[key], data.get(key)
        if not isinstance(value, kind | None):
            self.report((key,), f"`{key}` must be a {'list' if kind is list else 'mapping'}")
        return value if isinstance(value, kind) else kind()

    def _read_header(self, raw: dict[str, Any]) -> Header:
        """Read the header without its wrong keys, so that the cases can be checked all the same."""
        values: dict[str, Any] = {}
        for key, value in raw.items():
            stated = [value] if key == "include" and isinstance(value, str) else value
            try:
                one = {key: self.variables.substitute(stated, (key,), {})}
            except UnresolvedError:
                continue
            if header := self.validate(Header, Header.model_validate, one, ()):
                values[key] = getattr(header[0], key)
        return Header.model_construct(**values)

    def check_keys(self, mapping: dict[str, Any], route: Route, valid: tuple[str, ...]) -> bool:
        unknown = [key for key in mapping if key not in valid]
        for key in unknown:
            self.report((*route, key), f"unknown key {key!r}; {suggest(key, valid)}", at_key=True)
        return not unknown

    def resolve_path(self, text: str) -> str:
        if is_on_hub(text):
            return text
        base = Path.cwd() if isinstance(text, FromCommandLine) else self.folder
        path = os.path.join(base, os.path.expanduser(text))  # noqa: PTH111, PTH118 (pathlib is slow for 100,000 cases)
        return os.path.normpath(path) if ".." not in text else path

    def varies(self, raw: Any) -> bool:
        """Tell whether a value of this file may differ from one matrix point to the next."""
        return self.document.has_variables and mentions_variable(raw)

    @functools.cached_property
    def variables_read(self) -> set[str]:
        """Return the names that stand as `${name}` anywhere in the file."""
        return set(find_variables(self.document.data))

    def warn(self, route: Route, message: str, code: Code, allowed: Collection[Code]) -> None:
        """Warn of the key at `route`. Where many cases share it, it is allowed only if they all allow it."""
        if (route, code) not in self.warnings:
            self.warnings[route, code] = SuiteNotice(Notice(f"{self.document.locate_key(route)}: {message}", code))
        self.warnings[route, code].is_allowed &= code in allowed

    def validate(
        self, annotation: Any, validator: Callable[..., Any], value: Any, route: Route, *, need_files: bool = False
    ) -> tuple[Any, list[str]] | None:
        """Return the valid value and the paths that it names, or None once its mistakes are reported."""
        paths = []

        def resolve_and_note(text: str) -> str:
            path = self.resolve_path(text)
            if need_files and not (is_on_hub(path) or os.path.exists(path)):  # noqa: PTH110 (it allows long names)
                raise MissingFileError(f"no such file: {format_path(Path(path))}")
            paths.append(path)
            return path

        try:
            return validator(value, context=resolve_and_note), paths
        except ValidationError as error:
            for mistake in explain(error, annotation, value):
                place = (*route, *mistake.route)
                advice = f"; {RECORD_ADVICE}" if mistake.is_missing_file and "expected" in place else ""
                self.report(place, mistake.message + advice, at_key=mistake.at_key)
            return None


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
    # The keys become keyword arguments for each case, and Python matches interned ones far more quickly.
    return {sys.intern(key): KeyEntry(file, key, raw, (*route, key)) for key, raw in mapping.items() if key in keys}
