"""One suite file's top level, and the validation of values that it holds."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from orchestrator.data.paths import FilePath
from orchestrator.data.specs import Spec, Text
from orchestrator.data.tensors import RECORD_ADVICE
from orchestrator.fields import Count
from orchestrator.suite.case import KEY_TYPES, Device, adapter, encode
from orchestrator.suite.document import Document, Route
from orchestrator.suite.messages import explain
from orchestrator.suite.problems import Problem, shown_path
from orchestrator.suite.variables import FromCommandLine, UnresolvedError, Variables, mentions_variable
from orchestrator.wording import suggest


class DeviceSettings(Spec):
    slots: Count = Field(description="How many cases may use the device at once.")


class Header(Spec):
    """The top-level keys, but for those that hold cases."""

    version: Literal[1] = 1
    name: Annotated[Text, Field(min_length=1)] | None = Field(
        None, description="By default, the folder's or the file's."
    )
    description: Text | None = None
    include: list[FilePath] = Field([], description="Suite files whose cases are added.")
    known_failures: FilePath | None = Field(None, description="A YAML file: exact case id → `xfail`.")
    devices: dict[Device, DeviceSettings] = Field({}, description="An accelerator has one slot unless told.")


_BODY = {"vars": dict, "defaults": dict, "cases": list}
TOP_KEYS = (*Header.model_fields, *_BODY)


@dataclass(frozen=True, slots=True)
class Valid:
    value: Any
    encoded: str


class SuiteFile:
    def __init__(self, path: Path, given: Mapping[str, Any], problems: set[Problem]) -> None:
        self.document = Document(path, problems)
        self.report = self.document.report
        self.folder = path.parent
        self._valid: dict[tuple[str, int, bool], Valid | None] = {}
        self._varies: dict[int, bool] = {}
        self._wrong: set[object] = set()
        data = self.document.data
        if not isinstance(data, dict):
            self.report((), "the suite is empty" if data is None else "a suite is a mapping, with a list of `cases`")
            data = {}
        elif "cases" not in data and "include" not in data:
            self.report((), "`cases` is missing")
        self.known_keys(data, (), TOP_KEYS)
        self.defaults: dict[str, Any] = self._part(data, "defaults")
        self.cases: list[Any] = self._part(data, "cases")
        about = data.get("description")
        about = f"\n  {about.strip()}" if isinstance(about, str) else ""
        self.variables = Variables(self._part(data, "vars"), given, self.report, about)
        self.header = self._header({key: data[key] for key in Header.model_fields if data.get(key) is not None})

    def _part(self, data: dict[str, Any], key: str) -> Any:
        kind, value = _BODY[key], data.get(key)
        if not isinstance(value, kind | None):
            self.report((key,), f"`{key}` must be a {'list' if kind is list else 'mapping'}")
        return value if isinstance(value, kind) else kind()

    def _header(self, raw: dict[str, Any]) -> Header:
        """Keys that are wrong are left out, so that the cases can be checked all the same."""
        values: dict[str, Any] = {}
        for key, value in raw.items():
            try:
                one = {
                    key: self.variables.substitute(
                        [value] if key == "include" and isinstance(value, str) else value, (key,), {}
                    )
                }
            except UnresolvedError:
                continue
            if header := self._validate(Header, Header.model_validate, one, (), self.resolve_path):
                values[key] = getattr(header[0], key)
        return Header.model_construct(**values)

    def known_keys(self, mapping: dict[str, Any], route: Route, valid: tuple[str, ...]) -> bool:
        unknown = [key for key in mapping if key not in valid]
        for key in unknown:
            self.report((*route, key), f"unknown key {key!r}; {suggest(key, valid)}", at_key=True)
        return not unknown

    def resolve_path(self, text: str) -> str:
        base = Path.cwd() if isinstance(text, FromCommandLine) else self.folder
        path = os.path.join(base, os.path.expanduser(text))  # noqa: PTH111, PTH118 (pathlib is slow for 100,000 cases)
        return os.path.normpath(path) if ".." not in text else path

    def varies(self, raw: Any) -> bool:
        """Whether a value of this file may differ from one matrix point to the next."""
        if not self.document.has_variables:
            return False
        if id(raw) not in self._varies:
            self._varies[id(raw)] = mentions_variable(raw)
        return self._varies[id(raw)]

    def case_value(
        self, key: str, raw: Any, route: Route, local: Mapping[str, Any], *, need_files: bool
    ) -> Valid | None:
        """A case key's value that stands in this file, or None once its mistakes are reported."""
        if self.varies(raw):
            try:
                filled = self.variables.substitute(raw, route, local)
            except UnresolvedError:
                return None
            return self.made_value(key, filled, route, need_files=need_files)
        # Small numbers and short texts are one object wherever they stand, so a mistake isn't remembered.
        if (valid := self._valid.get(memo := (key, id(raw), need_files))) is None and (memo, route) not in self._wrong:
            valid = self._valid[memo] = self.made_value(key, raw, route, need_files=need_files)
            if valid is None:
                self._wrong.add((memo, route))
        return valid

    def made_value(self, key: str, value: Any, route: Route, *, need_files: bool) -> Valid | None:
        if value is None:
            return UNSET
        resolver = self._existing_path if need_files else self.resolve_path
        checked = self._validate(KEY_TYPES[key], adapter(key).validate_python, value, route, resolver)
        return None if checked is None else Valid(checked[0], encode(key, checked[0]))

    def _existing_path(self, text: str) -> str:
        path = Path(self.resolve_path(text))
        if not os.path.exists(path):  # noqa: PTH110 (it doesn't raise on a name that is too long)
            raise ValueError(f"no such file: {shown_path(path)}")
        return str(path)

    def _validate(self, annotation: Any, validate: Any, value: Any, route: Route, resolver: Any) -> tuple[Any] | None:
        try:
            return (validate(value, context=resolver),)
        except ValidationError as error:
            for inner, message, at_key in explain(error, annotation, value):
                is_golden = "expected" in (*route, *inner) and message.startswith("no such file")
                self.report((*route, *inner), f"{message}; {RECORD_ADVICE}" if is_golden else message, at_key=at_key)
            return None


UNSET = Valid(None, "null")
