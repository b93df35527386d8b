"""Show a run's progress as a bar on a terminal, and as plain lines anywhere else."""

import os
import sys
import time
from collections.abc import Mapping

from orchestrator.cli.summary import COLOURS
from orchestrator.cli.terminal import is_terminal, say
from orchestrator.common.wording import plural, to_one_line
from orchestrator.execution.stage_memory import Progress
from orchestrator.records.results import RED, CaseResult
from orchestrator.reports.phrases import name_status
from orchestrator.session.run import Watcher

_LINE_FOR_EACH_UP_TO = 200
_QUIET_SECONDS = 10


def build_watcher() -> Watcher:
    return ProgressBar() if is_terminal(sys.stderr) and not os.environ.get("CI") else ProgressLines()


def _describe_progress(progress: Mapping[str, Progress]) -> str:
    def count_samples(now: Progress) -> str:
        return f", sample {now.done:,} of {now.total:,}" if now.total else f", sample {now.done:,}" if now.done else ""

    return "; ".join(
        f"{to_one_line(case, 80)}: {now.stage}{count_samples(now)}" for case, now in [*progress.items()][:3]
    )


class ProgressLines(Watcher):
    def start(self, total: int) -> None:
        self.total, self.done, self._red = total, 0, 0
        self._spoke = time.monotonic()

    def finish_case(self, result: CaseResult) -> None:
        self.done += 1
        self._red += result.status in RED
        if self.total <= _LINE_FOR_EACH_UP_TO or (result.status in RED and self._red <= _LINE_FOR_EACH_UP_TO):
            status = f"{name_status(result) + ', flaky' * result.flaky:<8}", COLOURS[result.status]
            say(status, f" {to_one_line(result.id, 300)} ", (f"{result.seconds:.2f} s", "dim"))
            self._spoke = time.monotonic()

    def tick(self, progress: Mapping[str, Progress]) -> None:
        if time.monotonic() - self._spoke > _QUIET_SECONDS:
            self._spoke = time.monotonic()
            say(f"{self.done:,} of {plural(self.total, 'case')} done; {_describe_progress(progress)}")

    def note(self, message: str) -> None:
        say(message)


class ProgressBar(ProgressLines):
    def start(self, total: int) -> None:
        from rich import console, progress, table

        super().start(total)
        doing = progress.TextColumn(
            "{task.description}", markup=False, table_column=table.Column(no_wrap=True, ratio=1)
        )
        columns = progress.BarColumn(20), progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), doing
        self._bar = progress.Progress(
            *columns, console=console.Console(stderr=True), transient=True, auto_refresh=False, expand=True
        )
        self._task = self._bar.add_task("", total=total)
        self._bar.start()

    def tick(self, progress: Mapping[str, Progress]) -> None:
        self._bar.update(self._task, completed=self.done, description=_describe_progress(progress), refresh=True)

    def stop(self) -> None:
        self._bar.stop()
