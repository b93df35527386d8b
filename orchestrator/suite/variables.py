"""Fill in `${name}`, `${env:NAME}` and the literal `$${`."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

from orchestrator.common.errors import UsageError
from orchestrator.common.masking import keep_secret
from orchestrator.common.wording import suggest
from orchestrator.plan.mistakes import Route
from orchestrator.suite.document import MOST_DEPTH, MOST_NODES, as_text, as_typed, read_scalar

_REFERENCE = re.compile(r"\$\$\{|\$\{([^{}]*)\}|\$\{")
Report = Callable[[Route, str], None]


class FromCommandLine(str):
    """This text starts with a `--var` value, so as a path it is relative to the current folder."""

    __slots__ = ()


class UnresolvedError(Exception):
    """A variable has no value. The mistake is reported already."""


def parse_command_line_value(text: str) -> Any:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return FromCommandLine(text[1:-1])
    value = read_scalar(text) if text else text
    if isinstance(value, int | float) and not isinstance(value, bool):  # It may be a folder's name, too.
        return as_typed(value, FromCommandLine(text))
    return FromCommandLine(value) if isinstance(value, str) else value


def _coerce_list(default: Any, given: Any) -> Any:
    """Read `[a, b]` from the command line as a list if the variable's own value is one."""
    if isinstance(default, list) and isinstance(given, FromCommandLine) and given[:1] + given[-1:] == "[]":
        return [parse_command_line_value(item.strip()) for item in given[1:-1].split(",") if item.strip()]
    return given


def _get_children(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def mentions_variable(value: Any) -> bool:
    return "${" in value if isinstance(value, str) else any(map(mentions_variable, _get_children(value)))


def find_variables(value: Any) -> Iterator[str]:
    if isinstance(value, str) and "${" in value:
        yield from (name.strip() for name in _REFERENCE.findall(value) if name)
    for item in _get_children(value):
        yield from find_variables(item)


class Variables:
    """This holds one file's `vars`, with the command line's values over them. A variable may use the others."""

    def __init__(self, declared: Mapping[str, Any], given: Mapping[str, Any], report: Report, about: str = "") -> None:
        self.declared, self._report, self._about = declared, report, about
        self._values = {name: _coerce_list(declared[name], value) for name, value in given.items() if name in declared}
        self.used: set[str] = set()
        self._resolving: list[str] = []
        self._budget = MOST_NODES

    def substitute(self, value: Any, route: Route, local: Mapping[str, Any]) -> Any:
        """Fill in the variables of a value. `local` holds those of a matrix point."""
        self._budget = MOST_NODES
        return self._walk(value, route, local)

    def _walk(self, value: Any, route: Route, local: Mapping[str, Any]) -> Any:
        if isinstance(value, str):
            return self._fill(value, route, local) if "${" in value else value
        if not isinstance(value, dict | list):
            return value
        done, unresolved = {}, False
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            try:
                done[key] = self._walk(item, (*route, key), local)
            except UnresolvedError:  # Go on, to report the others too.
                unresolved = True
        if unresolved:
            raise UnresolvedError
        return done if isinstance(value, dict) else list(done.values())

    def _fill(self, text: str, route: Route, local: Mapping[str, Any]) -> Any:
        whole = _REFERENCE.fullmatch(text)
        if whole and whole[1] is not None:
            value = self.look_up(whole[1].strip(), route, local)
            self._spend(value, route, len(route))
            return value
        kind: type[str] = str

        def replace(match: re.Match[str]) -> str:
            nonlocal kind
            if match[0] == "$${":
                return "${"
            if match[1] is None:
                self._fail(route, "`${` is never closed; write `$${` to mean it literally")
            value = self.look_up(match[1].strip(), route, local)
            if isinstance(value, dict | list):
                self._fail(route, f"variable {match[1]!r} is a list or a map, so it can't be part of a text")
            if match.start() == 0 and isinstance(getattr(value, "text", value), FromCommandLine):
                kind = FromCommandLine
            self._spend(value, route, 0)
            return as_text(value)

        filled = _REFERENCE.sub(replace, text)
        return kind(filled)

    def _spend(self, value: Any, route: Route, depth: int) -> None:
        """Count a value against the limits, since variables can multiply one another as aliases do."""
        self._budget -= max(len(value), 1) if isinstance(value, str) else 1
        if self._budget < 0 or depth > MOST_DEPTH:
            limit = f"{MOST_NODES:,} nodes or {MOST_DEPTH} deep"
            self._fail(route, f"past the limit of {limit}, once variables are filled in")
        for item in _get_children(value):
            self._spend(item, route, depth + 1)

    def look_up(self, name: str, route: Route, local: Mapping[str, Any]) -> Any:
        if name in local:
            return local[name]
        if name.startswith("env:"):
            if name[4:] not in os.environ:
                self._fail(route, f"the environment variable {name[4:]} is not set")
            text = os.environ[name[4:]]
            # A number stays one, so that `atol: ${env:ATOL}` works. Within a text, it still reads as typed.
            value = scalar if isinstance(scalar := read_scalar(text), int | float) else text
            keep_secret(name[4:], text, str(value))
            return value
        if name not in self.declared:
            known = [*local, *self.declared]
            advice = suggest(name, known) if known else "declare it in `vars`"
            self._fail(route, f"undeclared variable {name!r}; {advice}")
        self.used.add(name)
        if name not in self._values:
            self._values[name] = self._resolve(name)
        if self._values[name] is UnresolvedError:
            raise UnresolvedError
        return self._values[name]

    def _resolve(self, name: str) -> Any:
        route = ("vars", name)
        try:
            if self.declared[name] is None:
                self._fail(route, f"variable {name!r} has no value; give it with --var {name}=VALUE{self._about}")
            if name in self._resolving or len(self._resolving) > MOST_DEPTH:
                self._fail(route, f"variables refer to one another without end: {' → '.join([*self._resolving, name])}")
            self._budget = MOST_NODES if not self._resolving else self._budget
            self._resolving.append(name)
            try:
                return self._walk(self.declared[name], route, {})
            finally:
                self._resolving.pop()
        except UnresolvedError:
            return UnresolvedError

    def _fail(self, route: Route, message: str) -> NoReturn:
        self._report(route, message)
        raise UnresolvedError


def parse_assignments(texts: list[str] | None, flag: str) -> dict[str, Any]:
    values = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise UsageError(f"{flag} {text}: write it as NAME=VALUE")
        values[name.strip()] = parse_command_line_value(value)
    return values
