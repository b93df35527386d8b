"""`run`: from a suite's name to a folder of reports."""

import contextlib
import datetime
import hashlib
import os
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.errors import UsageError
from orchestrator.execution.task import Outcome
from orchestrator.results import EXIT_INTERRUPTED, RED, Baseline, CaseResult, Results, Shards
from orchestrator.scheduler.dispatch import Activity, dispatch, local_pool
from orchestrator.scheduler.process import WorkerProcess
from orchestrator.scheduler.tasks import mark_shared_references, task_for
from orchestrator.session import environment, statuses
from orchestrator.session.interrupts import Stop, stop_on_signals
from orchestrator.session.out_folder import OutFolder, add_to_step_summary, case_folder, holds_reports, writing
from orchestrator.suite.case import Xfail
from orchestrator.suite.finder import find_suite, likely_name
from orchestrator.suite.known_failures import update_known_failures
from orchestrator.suite.loader import Suite, load_suite
from orchestrator.suite.scalars import as_text
from orchestrator.suite.selection import select, why_none
from orchestrator.wording import file_name, listing, plural, printable

_STOPPED = "the run was stopped"


@dataclass
class RunOptions:
    suite: str
    variables: Mapping[str, Any] = field(default_factory=dict)
    globs: Sequence[str] = ()
    tags: Sequence[str] = ()
    out: Path | None = None
    jobs: int | None = None
    fail_fast: bool = False
    shard: tuple[int, int] | None = None
    failed: Results | None = None
    baseline: tuple[str, Results] | None = None
    update_known_failures: bool = False
    all_mismatches: bool = False
    cluster: str | None = None
    templates: Path | None = None


class Watcher:
    """Hears how a run is going. This one says nothing."""

    def start(self, total: int) -> None: ...
    def finish_case(self, result: CaseResult) -> None: ...
    def tick(self, activities: list[Activity]) -> None: ...
    def note(self, message: str) -> None: ...
    def stop(self) -> None: ...


def default_out(name: str) -> Path:
    return Path("reports", name if re.fullmatch(r"\w[\w .-]{0,60}", name) else file_name(name))


def retire_reports(suite: str, out: Path | None) -> None:
    """For a run that can't start: the last one's green report must not be taken for its own."""
    with contextlib.suppress(UsageError, OSError):
        folder = out or default_out(likely_name(find_suite(suite)))
        if holds_reports(folder):
            with contextlib.closing(OutFolder(folder)) as locked:
                locked.retire_last_run()


def run_suite(
    options: RunOptions, watcher: Watcher | None = None, worker: WorkerProcess | None = None
) -> tuple[Results, Path]:
    """`worker` is one that was started early; it is used if the run is local."""
    started = time.monotonic()
    with stop_on_signals() as stop:
        try:
            suite = load_suite(options.suite, options.variables)
            if options.update_known_failures and not any(case.known_failures for case in suite.cases):
                raise UsageError("--update-known-failures needs `known_failures: FILE` in the suite")
        except BaseException:
            retire_reports(options.suite, options.out)
            raise
        with contextlib.closing(OutFolder(options.out or default_out(suite.name))) as folder:
            folder.retire_last_run()
            run = _Run(options, suite, folder, watcher or Watcher(), stop)
            run.execute(worker)
            run.results.seconds = time.monotonic() - started
            run.conclude()
    return run.results, folder.path


class _Run:
    def __init__(self, options: RunOptions, suite: Suite, folder: OutFolder, watcher: Watcher, stop: Stop) -> None:
        self.options, self.suite, self.folder, self.watcher, self.stop = options, suite, folder, watcher, stop
        self.before = {case.id: case for case in options.baseline[1].cases} if options.baseline else None
        selected = select(suite.cases, options.globs, options.tags)
        if options.failed is not None:
            red = {case.id for case in options.failed.cases if case.status in RED}
            wanted = set(red)
            if options.failed.shards and options.failed.shards.missing:  # Their cases never ran, and have no record.
                wanted |= {case.id for case in selected} - {case.id for case in options.failed.cases}
            selected = [case for case in selected if case.id in wanted]
            if gone := sorted(red - {case.id for case in suite.cases}):
                watcher.note(f"warning: red in that run, and no longer in the suite: {listing(gone)}")
        if not selected:
            watcher.note(why_none(suite.cases, options.globs, options.tags))
        index, count = options.shard or (1, 1)
        self.positions = range(len(selected))[index - 1 :: count]
        self.cases = selected[index - 1 :: count]
        variables = [
            word for name, value in options.variables.items() for word in ("--var", f"{name}={as_text(value)}")
        ]
        self.results = Results(
            version=1,
            suite=suite.name,
            description=suite.description,
            started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            environment=environment.machine(suite.path.parent),
            command=[printable(word) for word in ("orchestrator", "run", options.suite, *variables)],
            cases=[self._placeholder(i) for i in range(len(self.cases))],
        )
        if options.shard:
            digest = hashlib.sha256("\n".join(case.id for case in selected).encode()).hexdigest()
            self.results.shards = Shards(count=count, present=[index], selection=digest)
        if options.baseline and self.before is not None:
            ids = {case.id for case in suite.cases}
            self.results.baseline = Baseline(
                source=options.baseline[0], gone=[each for each in self.before if each not in ids]
            )

    def _placeholder(self, i: int) -> CaseResult:
        """What the record says of a case unless it gets to run."""
        case = self.cases[i]
        if case.case.skip:
            return self._described(CaseResult(id=case.id, status="skipped", message=case.case.skip), i)
        return self._described(CaseResult(id=case.id, status="not_run", reason="interrupted", message=_STOPPED), i)

    def _described(self, result: CaseResult, i: int) -> CaseResult:
        statuses.describe_case(result, self.cases[i], self.positions[i])
        if self.before is not None:
            statuses.compare_with_baseline(result, self.before.get(result.id))
        return result

    def execute(self, worker: WorkerProcess | None) -> None:
        options, root = self.options, self.folder.path.absolute()
        self.folder.remove_case_folders(case.id for case in self.cases)
        to_run = [i for i, case in enumerate(self.cases) if not case.case.skip]
        params: dict[str, Any] = {"all_mismatches": True} if options.all_mismatches else {}
        tasks = [task_for(self.cases[i], artefacts=f"{root}/{case_folder(self.cases[i].id)}", **params) for i in to_run]
        mark_shared_references([self.cases[i] for i in to_run], tasks)

        def on_outcome(index: int, outcome: Outcome) -> None:
            self._finish_case(to_run[index], outcome.result, str(tasks[index].artefacts))

        with contextlib.ExitStack() as stack:
            if options.cluster and tasks:
                from orchestrator.scheduler.cluster import cluster_pool

                pool = stack.enter_context(cluster_pool(options.cluster, tasks, options.jobs, self.suite.device_slots))
            else:
                pool = local_pool(tasks, options.jobs, self.suite.device_slots, worker)
            self.folder.start_journal(self.results)
            self.watcher.start(len(tasks))
            stack.callback(self.watcher.stop)
            with writing(self.folder.path):
                dispatch(tasks, pool, on_outcome, self.stop, self._tick)

    def _tick(self, activities: list[Activity]) -> None:
        from orchestrator.reports import summary_html

        summary_html.prepare(self.options.templates)  # While there is nothing to do but wait.
        self.watcher.tick(activities)

    def _finish_case(self, i: int, result: CaseResult, artefacts: str) -> None:
        statuses.apply_expectations(result, self.cases[i])
        if os.path.isdir(artefacts):  # noqa: PTH112 (pathlib is slow for 100,000 cases)
            result.folder = case_folder(result.id)
        self.results.cases[i] = self._described(result, i)
        self.folder.journal(result)
        if result.reason != "interrupted":
            self.watcher.finish_case(result)
        if self.options.fail_fast and result.status in RED:
            self.stop.set()

    def conclude(self) -> None:
        results = self.results
        results.finished = not self.stop.interrupted
        if results.finished:
            for case in results.cases:
                if case.status == "not_run" and case.reason == "interrupted":
                    case.reason, case.message = None, "--fail-fast stopped the run before it finished"
        results.environment |= environment.software_and_models(results.cases)
        results.conclude()
        if self.stop.interrupted:
            results.exit_code = EXIT_INTERRUPTED
        self.folder.publish(results, self.options.templates)
        add_to_step_summary(results)
        if self.options.update_known_failures:
            self._update_known_failures()

    def _update_known_failures(self) -> None:
        changes: dict[Path, dict[str, Xfail | None]] = defaultdict(dict)
        for case, result in zip(self.cases, self.results.cases, strict=True):
            if case.known_failures and result.status in ("failed", "error", "xpassed"):
                entry = None if result.status == "xpassed" else statuses.as_known_failure(result)
                changes[case.known_failures][case.id] = entry
        for path, entries in changes.items():
            with writing(path):
                added, dropped = update_known_failures(path, entries)
            self.watcher.note(f"{path}: {plural(added, 'failure')} noted, {dropped:,} dropped")
