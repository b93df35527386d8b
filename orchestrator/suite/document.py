"""Read one YAML file's data at once, and the positions of its parts only when a mistake needs one."""

import codecs
import contextlib
import functools
import io
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import yaml

from orchestrator.common.errors import UsageError
from orchestrator.common.masking import keep_keys_in
from orchestrator.plan.mistakes import Route
from orchestrator.suite.problems import Problem, SuiteError, format_path

# Past these limits, a suite is refused before it can use up the machine.
MOST_FILE_BYTES = 16 * 2**20
MOST_DEPTH = 64
MOST_NODES = 5_000_000
MOST_CASES = 200_000
_SECONDS_TO_COUNT = 2

_CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"(?P<int>[-+]?[0-9]{1,400})|(?P<based>0o[0-7]{1,400}|0x[0-9a-fA-F]{1,400})"
    r"|(?P<float>[-+]?(?:\.[0-9]+|[0-9]+\.?[0-9]*)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<special>[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))"
)
_CORE_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)")
_MERGE = object()
_NO_KEY = object()


class _AsTyped:
    """This number reads as it was typed where it becomes text: `v${version}` is v1.10, not v1.1."""

    text: str

    def __str__(self) -> str:
        return self.text


class _Int(_AsTyped, int):
    pass


class _Float(_AsTyped, float):
    pass


@functools.lru_cache(maxsize=4096)
def read_scalar(text: str) -> Any:
    """Read a plain scalar by YAML 1.2's core schema."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text[0] not in "0123456789+-." or not (match := _NUMBER.fullmatch(text)):
        return text
    if match.lastgroup == "special":
        return float(text.replace(".", ""))
    value = float(text) if match.lastgroup == "float" else int(text, 0 if match.lastgroup == "based" else 10)
    return value if repr(value) == text else as_typed(value, text)


def as_typed(value: float, text: str) -> float:
    typed = _Int(value) if isinstance(value, int) else _Float(value)
    typed.text = text
    return typed


def as_text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{as_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(as_text, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(slots=True)
class _Open:
    """This is a mapping or sequence whose end hasn't come yet."""

    value: Any
    anchor: str | None
    nodes_before: int
    height: int = 0
    key: Any = _NO_KEY
    merged: Sequence[Any] = ()


def _read_text(path: Path) -> str:
    """Decode a file as YAML prescribes: as UTF-8, unless a byte order mark says UTF-16."""
    try:
        with path.open("rb") as file:
            raw = file.read(MOST_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if len(raw) > MOST_FILE_BYTES:
        raise UsageError(f"{path} is past the limit of 16 MiB for a suite file; keep large tensors in files")
    return raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")


def _count_nodes_quickly(text: str) -> int:
    """Return a lower bound on a large text's nodes, in a tenth of the time that building them takes."""
    stream, deadline = io.BytesIO(text.encode()), time.thread_time() + _SECONDS_TO_COUNT

    def read(size: int) -> bytes:
        if time.thread_time() > deadline:  # Deep nesting slows libyaml to a crawl, and the builder refuses that.
            raise TimeoutError
        return stream.read(size)

    with contextlib.suppress(yaml.YAMLError, TimeoutError):
        events: int = yaml.CSafeLoader(SimpleNamespace(read=read)).raw_parse()
        # Four events surround a document. A collection has one more at its end, and needs one of these characters.
        return events - 4 - len(re.findall(r"[\[{:?]|-(?![\d.])", text))
    return 0


class Document:
    def __init__(self, path: Path, problems: set[Problem]) -> None:
        self.path, self.problems = path, problems
        self.has_variables = self.has_aliases = False
        self._children: dict[yaml.Node, dict[str, tuple[Any, Any]]] = {}
        try:
            keep_keys_in(text := _read_text(path))
            self._text = text
            is_large = yaml.__with_libyaml__ and self._text.count(",") + self._text.count("\n") > MOST_NODES // 2
            if is_large and _count_nodes_quickly(self._text) > MOST_NODES:
                raise UsageError(f"{path} is past the limit of {MOST_NODES:,} nodes; keep large tensors in files")
            self.data = self._build(_Loader(self._text))
        except yaml.MarkedYAMLError as error:
            self._refuse_syntax(error)
        except (yaml.YAMLError, UnicodeError) as error:
            raise UsageError(f"{path} is not UTF-8 text, or holds control characters: {error}") from None

    def report(self, route: Route, message: str, *, at_key: bool = False) -> None:
        """Note a mistake at the deepest part of `route` that the file holds."""
        self._note(self._find_mark(route, at_key=at_key), message)

    def locate_key(self, route: Route) -> str:
        """Return the place of a key as `file:line:column`."""
        mark = self._find_mark(route, at_key=True)
        return f"{format_path(self.path)}:{mark.line + 1}:{mark.column + 1}"

    def _find_mark(self, route: Route, *, at_key: bool) -> Any:
        key = node = self.root
        for step in route:
            if isinstance(node, yaml.MappingNode) and step in self._index_entries(node):
                key, node = self._index_entries(node)[str(step)]
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
                key = node = node.value[step]
        return (key if at_key else node).start_mark if node else None

    @functools.cached_property
    def root(self) -> Any:
        return yaml.compose(self._text, _Loader)

    @functools.cached_property
    def lines(self) -> list[str]:
        return io.StringIO(self._text, newline=None).read().split("\n")

    def _index_entries(self, node: Any) -> dict[str, tuple[Any, Any]]:
        if node not in self._children:
            entries = {key.value: (key, value) for key, value in node.value if key.value != "<<"}
            for merged in (value for key, value in node.value if key.value == "<<"):
                for source in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
                    entries = self._index_entries(source) | entries
            self._children[node] = entries
        return self._children[node]

    def _note(self, mark: Any, message: str) -> None:
        line, column = (mark.line, mark.column) if mark else (0, 0)
        self.problems.add(Problem(self.path, line, column, message, self.lines[line] if line < len(self.lines) else ""))

    def _refuse(self, mark: Any, message: str) -> NoReturn:
        self._note(mark, message)
        raise SuiteError(self.problems)

    def _refuse_syntax(self, error: yaml.MarkedYAMLError) -> NoReturn:
        mark = error.problem_mark
        line = self.lines[mark.line] if mark and mark.line < len(self.lines) else ""
        advice = ""
        if "${" in line and "flow" in (error.context or ""):
            advice = '; inside {…} or […], a value with a variable must be quoted: "${name}"'
        elif "\t" in line:
            advice = "; YAML indents with spaces, not tabs"
        elif "escape" in (error.problem or "") or "hexdecimal" in (error.problem or ""):
            advice = "; write a path with / or in single quotes"
        self._refuse(mark, f"not valid YAML: {' '.join(filter(None, [error.problem, error.context]))}{advice}")

    def _build(self, parser: Any) -> Any:
        """Build the data from events and without recursion, so that the limits are met before any harm is done."""
        stack = [_Open([], None, 0)]
        anchors: dict[str, tuple[Any, int, int]] = {}  # Value, nodes and height.
        nodes = 0
        for event in iter(parser.get_event, None):
            kind, top, height = type(event), stack[-1], 0
            if kind is yaml.ScalarEvent:
                nodes += 1
                value = self._read_scalar(event, is_key=top.key is _NO_KEY and type(top.value) is dict)
                if event.anchor:
                    anchors[event.anchor] = value, 1, 0
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                if event.tag:
                    self._check_tag(event)
                stack.append(_Open({} if kind is yaml.MappingStartEvent else [], event.anchor, nodes))
                nodes += 1
                if len(stack) > MOST_DEPTH + 1:
                    self._refuse(event.start_mark, f"past the limit of nesting {MOST_DEPTH} deep")
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                done = stack.pop()
                value = self._apply_merges(done, event) if done.merged else done.value
                height, top = done.height + 1, stack[-1]
                if done.anchor:
                    anchors[done.anchor] = value, nodes - done.nodes_before, height
            elif kind is yaml.AliasEvent:
                if event.anchor not in anchors:
                    message = f"no anchor &{event.anchor} is complete before this; quote a leading *"
                    self._refuse(event.start_mark, message)
                value, size, height = anchors[event.anchor]
                nodes += size
                self.has_aliases = True
                if len(stack) + height > MOST_DEPTH + 1:
                    self._refuse(event.start_mark, f"past the limit of nesting {MOST_DEPTH} deep")
            else:
                continue
            if nodes > MOST_NODES:
                advice = ", once aliases are expanded" if self.has_aliases else "; keep large tensors in files"
                self._refuse(event.start_mark, f"past the limit of {MOST_NODES:,} nodes{advice}")
            if height > top.height:
                top.height = height
            if type(top.value) is list:
                top.value.append(value)
            else:
                self._add_to_mapping(top, value, event)
        documents = stack[0].value
        if len(documents) > 1:
            self._refuse(None, f"it holds {len(documents)} YAML documents, not one; remove the `---` between them")
        return documents[0] if documents else None

    def _read_scalar(self, event: Any, *, is_key: bool) -> Any:
        text = event.value
        if event.tag:
            self._check_tag(event)
        if is_key:
            return _MERGE if text == "<<" and not event.style else text
        if "${" in text:
            self.has_variables = True
        is_text = event.tag.endswith(("str", "!")) if event.tag else event.style
        return text if is_text else read_scalar(text)

    def _check_tag(self, event: Any) -> None:
        if not _CORE_TAG.fullmatch(event.tag):
            self._refuse(event.start_mark, f"the tag {event.tag} is not allowed; a suite is plain data")

    def _add_to_mapping(self, top: _Open, value: Any, event: Any) -> None:
        if top.key is _NO_KEY:
            if not (isinstance(value, str) or value is _MERGE):
                self._refuse(event.start_mark, "a key must be text")
            if value in top.value:
                self._note(event.start_mark, f"duplicate key {value!r}")
            top.key = value
            return
        if top.key is _MERGE:
            top.merged = [*top.merged, *(value if isinstance(value, list) else [value])]
        else:
            top.value[top.key] = value
        top.key = _NO_KEY

    def _apply_merges(self, done: _Open, event: Any) -> Any:
        if not all(isinstance(each, dict) for each in done.merged):
            self._refuse(event.start_mark, "`<<` takes a mapping, or a list of them")
        result: dict[str, Any] = {}
        for source in done.merged:
            result |= {key: value for key, value in source.items() if key not in result}
        return result | done.value
