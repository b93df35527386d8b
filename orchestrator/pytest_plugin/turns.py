"""Under xdist, keep all other tests waiting while a benchmark runs, and share out devices. The locks are files."""

import contextlib
import itertools
import shutil
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, LOCK_UN, flock
from pathlib import Path
from typing import Any

import pytest

from orchestrator.common.wording import plural, to_file_name

_FOLDER, _RAN_ALONE = "orchestrator_locks", "orchestrator_ran_alone"
_POLL_SECONDS = 0.02


class Turns:
    def __init__(self, config: pytest.Config) -> None:
        given = getattr(config, "workerinput", {})
        self.processes: int = given.get("workercount", 1)
        self._folder: str | None = given.get(_FOLDER)
        self._is_needed, self._benchmarks = False, 0

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Tell another of xdist's processes where the locks are."""
        if self._folder is None:
            folder = self._folder = tempfile.mkdtemp(prefix="orchestrator-")
            node.config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        node.workerinput[_FOLDER] = self._folder

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._is_needed and report.when == "call" and getattr(item, "is_a_benchmark", False):
            setattr(report, _RAN_ALONE, True)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._benchmarks += hasattr(report, _RAN_ALONE)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._benchmarks:
            count = plural(self._benchmarks, "benchmark")
            terminalreporter.line(f"orchestrator: {count} ran alone, while the other xdist workers waited")

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._is_needed = self._folder is not None and any(map(_needs_the_machine, session.items))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        with contextlib.ExitStack() as held:
            if self._is_needed:
                with self._lock("queue", LOCK_EX):  # Or a stream of other tests would keep a benchmark waiting.
                    held.enter_context(self._lock("machine", LOCK_EX if _needs_the_machine(item) else LOCK_SH))
            return (yield)

    @contextlib.contextmanager
    def hold_slots(self, slots: Mapping[str, float]) -> Iterator[None]:
        """Hold one slot of each of these devices."""
        with contextlib.ExitStack() as held:
            for device in sorted(slots) if self._folder else ():
                if slots[device] < self.processes:
                    self._take_one(held, to_file_name(device), int(slots[device]))
            yield

    def _take_one(self, held: contextlib.ExitStack, device: str, count: int) -> None:
        for slot in itertools.cycle(range(count)):
            with contextlib.suppress(BlockingIOError):
                held.enter_context(self._lock(f"slot-{slot}-{device}", LOCK_EX | LOCK_NB))
                return
            time.sleep(_POLL_SECONDS)

    @contextlib.contextmanager
    def _lock(self, name: str, how: int) -> Iterator[None]:
        assert self._folder is not None
        Path(self._folder).mkdir(parents=True, exist_ok=True)  # xdist's processes may be on other machines.
        with Path(self._folder, name).open("w") as file:
            flock(file, how)
            try:
                yield
            finally:
                flock(file, LOCK_UN)  # Closing isn't enough if a test has forked.


def _needs_the_machine(item: pytest.Item) -> bool:
    return bool(getattr(item, "needs_the_machine", False))
