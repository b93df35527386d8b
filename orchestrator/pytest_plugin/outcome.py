"""Keeps pytest from ending green when it had cases to run and judged nothing."""

from collections.abc import Generator

import pytest

from orchestrator.pytest_plugin.items import CaseItem

_JUDGED = "orchestrator_judged"  # An attribute of a case's reports, since those are all that xdist sends back.


class Outcome:
    def __init__(self) -> None:
        self._has_cases = self._has_judged = self._other_tests_passed = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseItem) and not item.config.getoption("setuponly", False):
            setattr(report, _JUDGED, item.was_judged)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, _JUDGED):
            self._has_cases = True
            self._has_judged |= getattr(report, _JUDGED) or report.failed
        elif report.when == "call" and report.passed:
            self._other_tests_passed = True

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        is_empty = self._has_cases and not self._has_judged and not self._other_tests_passed
        if is_empty and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter", exitstatus: int) -> None:
        if self._has_cases and not self._has_judged and exitstatus != pytest.ExitCode.INTERRUPTED:
            terminalreporter.line(
                "orchestrator: no case was judged; each was skipped or erred as expected", yellow=True
            )
