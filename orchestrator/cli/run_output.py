"""Print a run's progress, and then its summary. The failures come last, where the eye is."""

import os
import shlex
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from orchestrator.cli.terminal import indent, is_terminal, say, warn
from orchestrator.common.wording import format_beside, listing, plural, to_one_line
from orchestrator.execution.stage_memory import Progress
from orchestrator.records.results import (
    EXIT_FAILED,
    EXIT_PASSED,
    RED,
    CaseResult,
    Results,
    describe_checks,
    select_failed,
)
from orchestrator.reports import phrases
from orchestrator.session.folder.out_folder import HTML
from orchestrator.session.run import Watcher

COLOURS = {
    "passed": "green",
    "failed": "red",
    "xpassed": "red",
    "error": "yellow",
    "not_run": "yellow",
    "skipped": "dim",
    "xfailed": "dim",
}
_SHOWN, _LONGEST_BRIEF = 20, 160
_LINE_FOR_EACH_UP_TO = 200
_QUIET_SECONDS = 10


def print_summary(run: Results, folder: Path) -> None:
    if len(run.cases) <= _SHOWN:
        say()
        for case in run.cases:
            _print_figures(case)
    warnings = run.warnings + [
        f"{to_one_line(case.id)}: {each}" for case in run.cases if case.status != "xfailed" for each in case.warnings
    ]
    warn(*warnings[:_SHOWN])
    if len(warnings) > _SHOWN:
        say(f"…and {plural(len(warnings) - _SHOWN, 'more warning')}")
    colour = {EXIT_PASSED: "green", EXIT_FAILED: "red"}.get(run.exit_code, "yellow")
    tally = f": {phrases.format_tally(run)} in {run.seconds:.1f} s. Report: {folder / HTML}"
    say("\n", (phrases.name_verdict(run), colour), tally)
    for note in phrases.list_caveats(run):
        say(note)
    if run.baseline:
        _print_changes(run)
    failures = [case for case in phrases.list_failures(run) if not _was_only_cut_short(case, run)]
    for case in failures[:_SHOWN]:
        _print_failure(run, case, folder)
    if rest := failures[_SHOWN:]:
        say(f"\n…and {len(rest):,} more, in brief:")
        say(indent("\n".join(line for case in rest for line in _abridge(case))))
        say("\nTo rerun them all:\n  ", shlex.join([*run.command, "--failed", str(folder)]))


def _abridge(case: CaseResult) -> list[str]:
    lines = describe_checks(select_failed(case.checks))
    lines = lines or [f"{phrases.name_status(case)}: {case.message}"]
    return [f"{to_one_line(case.id)}: {to_one_line(line, _LONGEST_BRIEF)}" for line in lines]


def _was_only_cut_short(case: CaseResult, run: Results) -> bool:
    return case.status == "not_run" and (case.reason == "interrupted" or run.failed_fast)


def _print_figures(case: CaseResult) -> None:
    lines = phrases.describe_figures(case)
    if case.status == "skipped":
        lines.append(f"skipped: {to_one_line(case.message)}")
    if lines:
        say((to_one_line(case.id), "bold"), "\n", (indent("\n".join(lines)), "dim"))


def _print_changes(run: Results) -> None:
    parts = [f"{change}: {listing(ids, 5)}" for change, ids in phrases.group_changes(run).items()]
    say(f"Against the baseline, {'; '.join(parts) or 'no status changed'}")
    moves = [(case.id, move) for case in phrases.list_moved(run) for move in case.moved]
    for case_id, move in moves[:_SHOWN]:
        before, after = format_beside(move.before, move.after), format_beside(move.after, move.before)
        say((f"  {to_one_line(case_id)}: {move.figure} {before} → {after}", "dim"))
    if len(moves) > _SHOWN:
        say((f"  …and {plural(len(moves) - _SHOWN, 'more figure')}", "dim"))


def _print_failure(run: Results, case: CaseResult, folder: Path) -> None:
    change = phrases.describe_change(case)
    status = phrases.name_status(case).replace(case.status, case.status.upper(), 1)
    say("\n", (status, COLOURS[case.status]), " ", (to_one_line(case.id, 300), "bold"), change and f" ({change})")
    say(indent(phrases.explain_red(case)))
    for line in phrases.quote_log_end(case):
        say((f"  {line}", "dim"))
    for purpose, command in phrases.list_next_steps(run, case, folder).items():
        say((f"  {purpose}: ", "dim"), command)


def build_watcher() -> Watcher:
    return ProgressBar() if is_terminal(sys.stderr) and not os.environ.get("CI") else ProgressLines()


def _describe_progress(progress: Mapping[str, Progress]) -> str:
    parts = []
    for case, now in list(progress.items())[:3]:
        samples = f", sample {now.done:,}" if now.done or now.total else ""
        parts.append(f"{to_one_line(case, 80)}: {now.stage}{samples}" + (f" of {now.total:,}" if now.total else ""))
    return "; ".join(parts)


class ProgressLines(Watcher):
    def start(self, total: int) -> None:
        self.total, self.done, self._red = total, 0, 0
        self._spoke = time.monotonic()

    def finish_case(self, result: CaseResult) -> None:
        self.done += 1
        self._red += result.status in RED
        if self.total <= _LINE_FOR_EACH_UP_TO or (result.status in RED and self._red <= _LINE_FOR_EACH_UP_TO):
            status = f"{phrases.name_status(result) + ', flaky' * result.flaky:<8}", COLOURS[result.status]
            say(
                status,
                f" {to_one_line(result.id, 300)} ",
                ("reused" if result.reused else f"{result.seconds:.2f} s", "dim"),
            )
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
        one_line = table.Column(no_wrap=True, ratio=1)
        doing = progress.TextColumn("{task.description}", markup=False, table_column=one_line)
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
