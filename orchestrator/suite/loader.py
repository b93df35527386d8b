"""Read a suite and its includes into a flat list of planned cases, or report every mistake in them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.common.errors import UsageError
from orchestrator.common.masking import mask
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import suggest
from orchestrator.plan.keys import CASE_KEYS, KEY_TYPES, Xfail
from orchestrator.plan.planner import Planner
from orchestrator.suite.case_template import PlannedCase, Purpose, Template
from orchestrator.suite.document import MOST_CASES, MOST_DEPTH
from orchestrator.suite.finder import derive_name, find_suite
from orchestrator.suite.known_failures import read_known_failures
from orchestrator.suite.problems import Problem, SuiteError, SuiteNotice
from orchestrator.suite.suite_file import SuiteFile, build_layer
from orchestrator.system.memory import pause_collector
from orchestrator.verdict import explain_refusal, select_refused


@dataclass
class Suite:
    name: str
    path: Path
    description: str | None
    cases: list[PlannedCase]
    device_slots: dict[str, int]
    files: list[Path]  # This one, and those that it includes.
    warnings: list[SuiteNotice]
    allow_warnings: list[Code]

    def warn(self, message: str, code: Code) -> None:
        """Add a warning about the command. The suite's top level, or all of its cases together, may allow it."""
        is_allowed = code in self.allow_warnings or all(code in case.plan.allow_warnings for case in self.cases)
        self.warnings.append(SuiteNotice(Notice(message, code), is_allowed))

    def require_no_doubts(self, *, strict: bool) -> None:
        """Refuse a suite with doubts or, with `strict`, with warnings."""
        notices = (each.notice for each in self.warnings if not each.is_allowed)
        if refused := select_refused(notices, (), strict=strict):
            raise UsageError(("--strict: " if strict else "") + explain_refusal(refused))


@pause_collector()
def load_suite(name: str, variables: Mapping[str, Any], purpose: Purpose = "run") -> Suite:
    problems = set[Problem]()
    files = _read_files(name, variables, problems)
    declared = [name for file in files for name in file.variables.declared]
    for given in variables:
        if given not in declared and not problems:
            advice = suggest(given, declared) if declared else "it has no `vars`"
            raise UsageError(f"--var {given}: the suite declares no such variable; {advice}")

    planner = Planner(recording=purpose == "record")
    templates = [each for file in files for each in _build_templates(file, planner, purpose)]
    count = 0
    for template in templates:
        if (count := count + len(template)) > MOST_CASES:
            template.file.report(template.route, f"past the limit of {MOST_CASES:,} cases, once matrices are expanded")
            raise SuiteError(problems)

    planned = [list(template.plan_cases()) for template in templates]  # Only then are all secrets known.
    listed = {path: read_known_failures(path, problems) for file in files for path in file.known_failures}
    cases: dict[str, PlannedCase] = {}
    for template, own_cases in zip(templates, planned, strict=True):
        lists = {path: listed[path] for path in template.file.known_failures}
        for case in own_cases:
            case.id = mask(case.id)
            if cases.setdefault(case.id, case) is not case:
                template.file.report((*template.route, "name"), f"duplicate id {case.id!r}")
            if lists:
                _apply_known_failures(case, lists)
    if problems:
        raise SuiteError(problems)
    return _build_suite(files, list(cases.values()), variables)


def read_variable_names(name: str) -> set[str]:
    return {variable for file in _read_files(name, {}, set()) for variable in file.variables.declared}


def _build_suite(files: list[SuiteFile], cases: list[PlannedCase], variables: Mapping[str, Any]) -> Suite:
    root = files[0]
    suite = Suite(
        name=mask(root.header.name or derive_name(root.document.path)),
        path=root.document.path,
        description=root.header.description,
        cases=cases,
        device_slots={device: each.slots for file in reversed(files) for device, each in file.header.devices.items()},
        files=[file.document.path for file in files],
        warnings=[warning for file in files for warning in file.warnings.values()],
        allow_warnings=root.allow_warnings,
    )
    for name in variables:
        if not any(name in file.variables.used for file in files):
            suite.warn(f"--var {name} has no effect: no case reads it as ${{{name}}}", Code.UNUSED_VARIABLE)
    return suite


def _read_files(name: str, variables: Mapping[str, Any], problems: set[Problem]) -> list[SuiteFile]:
    path = find_suite(name)
    return list(_walk_includes(SuiteFile(path, variables, problems), variables, {path.resolve()}))


def _walk_includes(
    file: SuiteFile, variables: Mapping[str, Any], seen: set[Path], depth: int = 1
) -> Iterator[SuiteFile]:
    yield file
    for i, text in enumerate(file.header.include):
        path = Path(text, "suite.yaml") if Path(text).is_dir() else Path(text)
        if not path.is_file():
            file.report(("include", i), f"no such file: {path}")
        elif path.resolve() in seen:
            file.report(("include", i), f"{path.name} is part of this suite already, or includes itself")
        elif depth >= MOST_DEPTH:
            file.report(("include", i), f"past the limit of nesting {MOST_DEPTH} deep")
        else:
            seen.add(path.resolve())
            included = SuiteFile(path, variables, file.document.problems, includer=file)
            yield from _walk_includes(included, variables, seen, depth + 1)


def _build_templates(file: SuiteFile, planner: Planner, purpose: Purpose) -> Iterator[Template]:
    file.check_keys(file.defaults, ("defaults",), CASE_KEYS)
    defaults = build_layer(file, file.defaults, ("defaults",), CASE_KEYS)
    for key, entry in defaults.items():  # A default is checked even if every case replaces it.
        if key in KEY_TYPES and not entry.varies:
            entry.validate({}, need_files=False)
    return (Template(file, defaults, i, planner, need_files=purpose == "validate") for i in range(len(file.cases)))


def _apply_known_failures(case: PlannedCase, lists: dict[Path, dict[str, Xfail]]) -> None:
    """Apply the case's entry. A new one would go to the outermost suite's file; an old one stays where it is."""
    case.known_failures = next((file for file, entries in lists.items() if case.id in entries), next(iter(lists)))
    case.is_known_failure = case.id in lists[case.known_failures]
    case.plan.xfail = lists[case.known_failures].get(case.id, case.plan.xfail)
