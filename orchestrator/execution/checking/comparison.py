"""Judges a comparison outside any suite, from the command line or from Python."""

from collections.abc import Iterable

from orchestrator import verdict
from orchestrator.common.errors import UsageError
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import suggest
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.checking.controls import Controls
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.plan.plans import Plan
from orchestrator.records.results import Check

_CODES = {str(code): code for code in Code}


def judge_pairing(plan: Plan, pairing: Pairing, how_to_accept: str) -> tuple[list[Check], list[Notice]]:
    checker = Checker(plan)
    controls = Controls(checker)
    checker.update(pairing)
    controls.update(pairing)
    findings = checker.finish()
    findings.notice(*controls.find_doubts())
    return verdict.judge_comparison(findings, plan.allow_warnings, how_to_accept)


def parse_codes(names: str | Iterable[str]) -> list[Code]:
    wanted = [part.strip() for name in ([names] if isinstance(names, str) else names) for part in name.split(",")]
    if unknown := [name for name in wanted if name not in _CODES]:
        raise UsageError(f"no doubt or warning has the code {unknown[0]!r}; {suggest(unknown[0], _CODES)}")
    return [_CODES[name] for name in wanted]
