"""Run a case as a test, in a worker that stays from one case to the next with its models loaded."""

from pathlib import Path
from typing import Any

import pytest

from orchestrator import verdict
from orchestrator.common.wording import to_one_line, to_printable
from orchestrator.execution.task import Task
from orchestrator.pytest_plugin.turns import Turns
from orchestrator.records.findings import Findings
from orchestrator.records.results import RED, CaseResult, Results
from orchestrator.reports import phrases
from orchestrator.scheduler.pool import build_slot_counter, open_local_pool
from orchestrator.scheduler.tasks import build_task
from orchestrator.session.run import RunOptions
from orchestrator.suite.case_template import PlannedCase
from orchestrator.suite.loader import Suite


class SuiteWarning(UserWarning):
    """This warns about a suite, or one of its cases."""


class Runner:
    def __init__(self, turns: Turns) -> None:
        self._turns, self.pool = turns, open_local_pool(jobs=1)

    def run(self, task: Task, suite: Suite) -> Findings:
        count_slots = build_slot_counter(suite.device_slots)
        with self._turns.hold_slots({device: count_slots(device) for device in task.devices}):
            findings = self.pool.run_one(task, self._turns.processes)
        if task.servers and self._turns.processes > 1:  # Another of xdist's processes may start the same one next.
            self.pool.renew_workers()
        return findings


class CaseItem(pytest.Item):
    def __init__(self, *, case: PlannedCase, suite: Suite, run: RunOptions, runner: Runner, **keys: Any) -> None:
        # The id is given as text, so that pytest takes it apart as it does the ids that `--lf` has stored.
        super().__init__(nodeid=f"{keys['parent'].nodeid}::{keys['name']}", **keys)
        self.case, self._suite, self._options, self._runner = case, suite, run, runner
        self.task = build_task(case)
        self.needs_the_machine = self.task.alone and not case.plan.skip
        self.is_a_benchmark = self.needs_the_machine and case.plan.benchmark is not None
        self.was_judged = False
        self.suspicion: str | None = None  # It is set if the case crashed a worker that other cases had used.

    def runtest(self) -> None:
        findings = self._runner.run(self.task, self._suite)
        result = verdict.judge(self.case.id, self.case.plan, findings, strict=self._options.strict)
        run = Results(suite=self._suite.name, command=self._options.build_command(), cases=[result])
        self.was_judged = verdict.has_judged(run)
        self._show(result)
        self.suspicion = phrases.describe_suspects(result) if result.suspects else None
        if result.status == "xfailed":
            pytest.xfail(to_one_line(result.message, 500))  # Under --runxfail, this returns.
        if result.status in (*RED, "xfailed"):
            pytest.fail(phrases.describe_failure(run, result), pytrace=False)
        for warning in result.warnings:
            self.warn(SuiteWarning(f"{to_one_line(self.case.id)}: {warning}"))
        if result.status == "skipped":
            pytest.skip(to_one_line(result.message, 500))

    def teardown(self) -> None:
        """The case has passed, and the session must be red all the same."""
        if self.suspicion:
            pytest.fail(to_printable(self.suspicion), pytrace=False)

    def _show(self, result: CaseResult) -> None:
        """Add the figures that pytest shows under `-rP`, and beneath a failure."""
        lines = phrases.describe_figures(result) + [f"warning: {each}" for each in result.warnings]
        self.add_report_section("call", "figures", "\n".join(map(to_printable, lines)))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, SuiteWarning):  # `-W error` raises warnings.
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
