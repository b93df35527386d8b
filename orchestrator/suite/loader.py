"""Reads a suite and its includes into a flat list of cases, or reports every mistake in them."""

import contextlib
import gc
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import UsageError
from orchestrator.suite import limits
from orchestrator.suite.case import CASE_KEYS, KEY_TYPES, Xfail
from orchestrator.suite.finder import default_name, find_suite
from orchestrator.suite.known_failures import read_known_failures
from orchestrator.suite.problems import Problem, SuiteError
from orchestrator.suite.suite_file import SuiteFile
from orchestrator.suite.template import Purpose, ResolvedCase, Template
from orchestrator.wording import suggest

Chain = tuple[SuiteFile, ...]  # From the root to a file, through the includes.


@dataclass
class Suite:
    name: str
    path: Path
    description: str | None
    cases: list[ResolvedCase]
    device_slots: dict[str, int]


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Loading makes millions of objects and no garbage; the collector would more than double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def load_suite(name: str, variables: Mapping[str, Any], purpose: Purpose = "run") -> Suite:
    path, problems = find_suite(name), set[Problem]()
    root = SuiteFile(path, variables, problems)
    chains = list(_with_includes((root,), variables, {path.resolve()}))
    declared = [name for chain in chains for name in chain[-1].variables.names()]
    for given in variables:
        if given not in declared and not problems:
            advice = suggest(given, declared) if declared else "it has no `vars`"
            raise UsageError(f"--var {given}: the suite declares no such variable; {advice}")

    templates = [(chain, each) for chain in chains for each in _templates(chain[-1], purpose)]
    count = 0
    for _, template in templates:
        if (count := count + len(template)) > limits.CASES:
            template.file.report(
                template.route, f"past the limit of {limits.CASES:,} cases, once matrices are expanded"
            )
            raise SuiteError(problems)

    listed = {file: read_known_failures(file, problems) for chain in chains for file in _known_failure_files(chain)}
    cases: dict[str, ResolvedCase] = {}
    for chain, template in templates:
        lists = {file: listed[file] for file in _known_failure_files(chain)} if listed else {}
        for case in template.cases():
            if cases.setdefault(case.id, case) is not case:
                template.file.report((*template.route, "name"), f"duplicate id {case.id!r}")
            if lists:
                _apply_known_failures(case, lists)
    if problems:
        raise SuiteError(problems)
    slots = {device: each.slots for chain in reversed(chains) for device, each in chain[-1].header.devices.items()}
    return Suite(root.header.name or default_name(path), path, root.header.description, list(cases.values()), slots)


def _with_includes(chain: Chain, variables: Mapping[str, Any], seen: set[Path]) -> Iterator[Chain]:
    file = chain[-1]
    yield chain
    for i, text in enumerate(file.header.include):
        path = Path(text, "suite.yaml") if Path(text).is_dir() else Path(text)
        if not path.is_file():
            file.report(("include", i), f"no such file: {path}")
        elif path.resolve() in seen:
            file.report(("include", i), f"{path.name} is part of this suite already, or includes itself")
        elif len(chain) >= limits.DEPTH:
            file.report(("include", i), f"past the limit of nesting {limits.DEPTH} deep")
        else:
            seen.add(path.resolve())
            yield from _with_includes((*chain, SuiteFile(path, variables, file.document.problems)), variables, seen)


def _templates(file: SuiteFile, purpose: Purpose) -> Iterator[Template]:
    file.known_keys(file.defaults, ("defaults",), CASE_KEYS)
    for key, raw in file.defaults.items():  # A default is checked even if every case replaces it.
        if key in KEY_TYPES and not file.varies(raw):
            file.case_value(key, raw, ("defaults", key), {}, need_files=False)
    return (Template(file, index, purpose) for index in range(len(file.cases)))


def _known_failure_files(chain: Chain) -> list[Path]:
    return [Path(file.header.known_failures) for file in chain if file.header.known_failures]


def _apply_known_failures(case: ResolvedCase, lists: dict[Path, dict[str, Xfail]]) -> None:
    """A new entry goes to the outermost suite's file; an old one stays where it is."""
    case.known_failures = next((file for file, entries in lists.items() if case.id in entries), next(iter(lists)))
    case.case.xfail = lists[case.known_failures].get(case.id, case.case.xfail)
