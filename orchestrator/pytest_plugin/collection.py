"""Decide which suites pytest runs, and collect their cases as its items."""

import contextlib
import os
import re
import warnings
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest

from orchestrator.common.errors import UsageError
from orchestrator.common.wording import suggest, to_printable
from orchestrator.pytest_plugin.idle_suites import IdleSuiteGuard
from orchestrator.pytest_plugin.items import CaseItem, Runner, SuiteWarning
from orchestrator.pytest_plugin.turns import Turns
from orchestrator.scheduler.tasks import mark_shared_references
from orchestrator.session.run import RunOptions
from orchestrator.suite.finder import find_suite
from orchestrator.suite.loader import Suite, load_suite, read_variable_names
from orchestrator.suite.variables import parse_assignments

# As marks, these would change how a test runs or ends: a tag `xfail` must not excuse a failure.
_MARKS_THAT_ACT = frozenset(
    {"skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "tryfirst", "trylast"}
    | {"timeout", "flaky", "forked", "xdist_group"}
)


def register(config: pytest.Config) -> None:
    turns = Turns(config)
    try:
        suites = Suites(config, Runner(turns))
    except UsageError as error:
        raise pytest.UsageError(to_printable(str(error))) from None
    config.add_cleanup(suites.runner.pool.close)
    for plugin in (suites, turns, IdleSuiteGuard(config, suites.list_named())):
        config.pluginmanager.register(plugin)


class Suites:
    def __init__(self, config: pytest.Config, runner: Runner) -> None:
        self.runner, self._config = runner, config
        here, home = config.invocation_params.dir, (config.inipath.parent if config.inipath else config.rootpath)
        self._of_flags = [_find_suite_from(name, here) for name in config.option.orchestrator_suite or ()]
        self._of_the_ini = [_find_suite_from(name, home) for name in config.getini("orchestrator_suites")]
        self._paths = list(dict.fromkeys([*self._of_flags, *self._of_the_ini]))
        self._variables = parse_assignments(config.option.orchestrator_var, "--orchestrator-var")
        self._declared = {path: read_variable_names(str(path)) for path in self._paths} if self._variables else {}
        declared = set[str]().union(*self._declared.values())
        for name in self._variables.keys() - declared:
            raise UsageError(f"--orchestrator-var {name}: no suite declares it; {suggest(name, sorted(declared))}")

    def list_named(self) -> list[str]:
        """List the suites that the command line asks for, by a flag or as an argument."""
        arguments = self._list_paths(self._config.option.file_or_dir or ())
        named = [path for path in self._paths if path in self._of_flags or path in arguments]
        return [os.path.relpath(path, self._config.rootpath) for path in named]

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        """Collect a suite that an argument names, as in `pytest suite.yaml::case`."""
        is_wanted = file_path in self._paths and self._is_named(file_path)
        return self._build_collector(file_path, parent) if is_wanted else None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Collect the suites that no argument names, which may lie where pytest doesn't look."""
        report = yield
        if isinstance(collector, pytest.Session):
            wanted = [path for path in self._paths if self._is_run(path) and not self._is_named(path)]
            report.result.extend(self._build_collector(path, collector) for path in wanted)
            option = self._config.option
            if (option.orchestrator_var or option.orchestrator_strict) and not any(map(self._is_run, self._paths)):
                warnings.warn(SuiteWarning("no suite is selected, so --orchestrator-… has no effect"), stacklevel=1)
        return report

    def _list_paths(self, arguments: Iterable[str]) -> list[Path]:
        here = self._config.invocation_params.dir
        return [Path(os.path.normpath(here / argument.partition("::")[0])) for argument in arguments]

    def _is_named(self, path: Path) -> bool:
        """pytest drops an argument that lies within another."""
        arguments = self._list_paths(self._config.args)
        return path in arguments and not any(folder in path.parents for folder in arguments)

    def _is_run(self, path: Path) -> bool:
        """As with `testpaths`, arguments narrow down what the ini file lists."""
        config, arguments = self._config, self._list_paths(self._config.args)
        if path in self._of_flags or path in arguments:
            return True
        if any(map(path.is_relative_to, self._list_paths(config.getoption("ignore") or ()))):
            return False
        if config.args_source == config.ArgsSource.TESTPATHS:
            return True
        return any(each == config.rootpath or each in path.parents for each in arguments)

    def _build_collector(self, path: Path, parent: pytest.Collector) -> "SuiteCollector":
        options = RunOptions(
            suite=os.path.relpath(path, self._config.invocation_params.dir),
            variables={name: value for name, value in self._variables.items() if name in self._declared[path]},
            strict=self._config.option.orchestrator_strict,
        )
        nodeid = os.path.relpath(path, self._config.rootpath)
        return SuiteCollector.from_parent(
            parent, name=path.name, path=path, nodeid=nodeid, run=options, runner=self.runner
        )


def _find_suite_from(name: str, folder: Path) -> Path:
    with contextlib.chdir(folder):
        return Path(os.path.normpath(find_suite(name)))


class SuiteCollector(pytest.Collector):
    def __init__(self, *, run: RunOptions, runner: Runner, **keys: Any) -> None:
        super().__init__(**keys)
        self._options, self._runner = run, runner

    def collect(self) -> Iterator[CaseItem]:
        suite = self._load()
        for warning in suite.warnings:
            self.warn(SuiteWarning(to_printable(str(warning))))
        marks = {tag: _name_mark(tag) for case in suite.cases for tag in case.tags or ()}
        for name in set(marks.values()):
            self.config.addinivalue_line("markers", f"{name}: a tag of a suite's cases")
        items = [
            CaseItem.from_parent(
                self, name=to_printable(case.id), case=case, suite=suite, run=self._options, runner=self._runner
            )
            for case in suite.cases
        ]
        mark_shared_references([item.task for item in items])
        for item in items:
            for tag in item.case.tags or ():
                item.add_marker(marks[tag])
            if item.case.plan.skip:
                item.add_marker(pytest.mark.skip(reason=to_printable(item.case.plan.skip)))
            yield item

    def _load(self) -> Suite:
        try:
            suite = load_suite(str(self.path), self._options.variables)
            suite.require_no_doubts(strict=self._options.strict)
        except UsageError as error:
            raise self.CollectError(to_printable(str(error))) from None
        if not suite.cases:
            raise self.CollectError(f"{self.path} has no cases")
        return suite


def _name_mark(tag: str) -> str:
    name = re.sub(r"[^\w./+-]", "_", tag)
    return f"tag_{name}" if name in _MARKS_THAT_ACT or not name[:1].isalnum() else name
