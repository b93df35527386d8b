"""Keep pytest from ending green when a suite judged nothing, whatever the other tests and suites did."""

from collections.abc import Generator

import pytest

from orchestrator.common.wording import to_printable
from orchestrator.pytest_plugin.items import CaseItem

# xdist sends back only reports, so this attribute of theirs says a case's suite, and whether it was judged.
_JUDGED = "orchestrator_judged"
_RUN_NO_TESTS = "collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test", "cacheshow"


class IdleSuiteGuard:
    def __init__(self, config: pytest.Config, named_suites: list[str]) -> None:
        """`named_suites` are those that the command line asks for."""
        runs_tests = not any(config.getoption(name, False) for name in _RUN_NO_TESTS)
        self._decides = runs_tests and not hasattr(config, "workerinput")  # One of xdist's workers sees only a part.
        self._named_suites = [] if config.getoption("lf", False) else named_suites  # Their cases may all have passed.
        self._has_judged: dict[str, bool] = {}  # It has each suite that had a case selected.

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseItem) and item.parent:
            setattr(report, _JUDGED, (item.parent.nodeid, item.was_judged))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, _JUDGED):
            suite, was_judged = getattr(report, _JUDGED)
            self._has_judged[suite] = self._has_judged.get(suite, False) or was_judged or report.failed

    def _list_complaints(self) -> list[str]:
        if not self._decides:
            return []
        if not self._has_judged:
            return [f"{suite}: no case was judged; none was selected" for suite in self._named_suites]
        idle = [suite for suite, has_judged in self._has_judged.items() if not has_judged]
        return [f"{suite}: no case was judged; each was skipped or erred as expected" for suite in idle]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.OK and self._list_complaints():
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter", exitstatus: int) -> None:
        if exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            for complaint in self._list_complaints():
                terminalreporter.line(f"orchestrator: {to_printable(complaint)}", red=True)
