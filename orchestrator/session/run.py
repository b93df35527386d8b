"""`run` leads from a suite's name to a folder of reports."""

import contextlib
import datetime
import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator import verdict
from orchestrator.common.errors import UsageError
from orchestrator.common.masking import mask_record, mask_stated
from orchestrator.common.wording import listing, plural, to_printable
from orchestrator.execution.stage_memory import Progress
from orchestrator.execution.task import Task
from orchestrator.plan.keys import Xfail
from orchestrator.records.findings import Findings
from orchestrator.records.results import EXIT_INTERRUPTED, EXIT_PASSED, RED, Baseline, CaseResult, Results
from orchestrator.runtimes.registry import shorten_runtime_name
from orchestrator.scheduler.interrupts import Stop, stop_on_signals
from orchestrator.scheduler.pool import WorkerPool, count_lanes, open_local_pool
from orchestrator.scheduler.tasks import build_task, mark_shared_references
from orchestrator.scheduler.worker.process import WorkerProcess
from orchestrator.session import reuse, shards
from orchestrator.session.baseline import EarlierRun, compare_with_baseline
from orchestrator.session.folder.out_folder import OutFolder, add_to_step_summary, name_case_folder, writing
from orchestrator.session.folder.stale_reports import name_default_folder, retiring_on_failure
from orchestrator.session.provenance import environment
from orchestrator.session.provenance.digests import Digests
from orchestrator.session.provenance.stated_keys import StatedKeys
from orchestrator.suite.case_template import PlannedCase
from orchestrator.suite.document import as_text
from orchestrator.suite.known_failures import update_known_failures
from orchestrator.suite.loader import Suite, load_suite
from orchestrator.suite.selection import explain_empty_selection, select_cases
from orchestrator.system import cache_upkeep


@dataclass
class RunOptions:
    suite: str
    variables: Mapping[str, Any] = field(default_factory=dict)
    globs: Sequence[str] = ()
    tags: Sequence[str] = ()
    out: Path | None = None
    jobs: int | None = None
    strict: bool = False
    fail_fast: bool = False
    setup_timeout: float | None = None
    shard: tuple[int, int] | None = None
    failed: Results | None = None
    find_baseline: Callable[[Suite], EarlierRun | None] = lambda _: None
    update_known_failures: bool = False
    all_mismatches: bool = False
    cluster: str | None = None
    templates: Path | None = None
    reuse: bool = False

    def build_command(self) -> list[str]:
        """Return the command that reruns a case, and to the same end, once `-k ID` is added."""
        words = ["orchestrator", "run", self.suite]
        words += [word for name, value in self.variables.items() for word in ("--var", f"{name}={as_text(value)}")]
        words += ["--setup-timeout", f"{self.setup_timeout:g}"] if self.setup_timeout else []
        return [to_printable(word) for word in words] + (["--strict"] if self.strict else [])


class Watcher:
    """A watcher hears how a run is going. This one says nothing."""

    def start(self, total: int) -> None: ...
    def finish_case(self, result: CaseResult) -> None: ...
    def tick(self, progress: Mapping[str, Progress]) -> None: ...
    def note(self, message: str) -> None: ...
    def stop(self) -> None: ...


def run_suite(
    options: RunOptions, watcher: Watcher | None = None, worker: WorkerProcess | None = None
) -> tuple[Results, Path] | None:
    """Run a suite and publish its reports, unless `failed` was green. A local run starts with `worker`."""
    started = time.monotonic()
    with stop_on_signals() as stop:
        with retiring_on_failure(options.suite, options.out):
            suite = load_suite(options.suite, options.variables)
            selected = select_cases(suite, options.globs, options.tags)
            if options.update_known_failures and not any(case.known_failures for case in suite.cases):
                raise UsageError("--update-known-failures needs `known_failures: FILE` in the suite")
            baseline = options.find_baseline(suite)
            suite.require_no_doubts(strict=options.strict)
            if options.failed is not None and _is_all_green(options.failed, suite):
                return None
        with contextlib.closing(OutFolder(options.out or name_default_folder(suite.name))) as folder:
            run = _SuiteRun(options, suite, selected, baseline, folder, watcher or Watcher(), stop)
            with _open_pool(options, suite, run.tasks, worker) as pool:
                run.execute(pool)
            run.results.seconds = time.monotonic() - started
            run.conclude(pool.revisions.commits)
    return run.results, folder.path


def _open_pool(
    options: RunOptions, suite: Suite, tasks: Sequence[Task], worker: WorkerProcess | None
) -> contextlib.AbstractContextManager[WorkerPool]:
    if options.cluster and tasks:
        from orchestrator.scheduler.cluster.client import open_cluster_pool

        return open_cluster_pool(options.cluster, tasks, options.jobs, suite.device_slots, options.setup_timeout)
    return open_local_pool(suite.device_slots, options.setup_timeout, count_lanes(tasks, options.jobs), worker)


class _SuiteRun:
    def __init__(
        self,
        options: RunOptions,
        suite: Suite,
        selected: list[PlannedCase],
        baseline: EarlierRun | None,
        folder: OutFolder,
        watcher: Watcher,
        stop: Stop,
    ) -> None:
        self.options, self.suite, self.folder, self.watcher, self.stop = options, suite, folder, watcher, stop
        selected_by = [*(f"-k {glob}" for glob in options.globs), *(f"--tag {tag}" for tag in options.tags)]
        selected_by += ["--failed"] if options.failed is not None else []
        replaced = folder.read_last_record() if selected_by or options.shard else None
        folder.retire_last_run()
        self.baseline, self.digests, self.stated = baseline, Digests(), StatedKeys()
        self.known_failure_changes: dict[Path, dict[int, Xfail | None]] = defaultdict(dict)
        selected, gone = self._select_failed(selected)
        if not selected:
            watcher.note(explain_empty_selection(suite.cases, options.globs, options.tags))
        index, count = options.shard or (1, 1)
        self.positions = range(len(selected))[index - 1 :: count]
        self.selected, self.cases = selected, selected[index - 1 :: count]
        now = datetime.datetime.now(datetime.UTC)
        self.results = Results(
            version=1,
            suite=suite.name,
            description=suite.description,
            started=now.isoformat(timespec="seconds"),
            started_ms=now.microsecond // 1000,
            environment=environment.describe_run(suite.path.parent),
            command=options.build_command(),
            warnings=[to_printable(str(each)) for each in suite.warnings],
            selected_by=list(map(to_printable, selected_by)),
            cases=[self._complete(verdict.build_pending_result(x.id, x.plan), i) for i, x in enumerate(self.cases)],
        )
        # A run of some cases must not forget that others are red.
        if earlier := [run for run in (replaced, options.failed) if run is not None]:
            settled = gone.union(case.id for case in self.cases)
            red = (each for run in earlier for each in _list_red_ids(run, suite if selected_by else None))
            self.results.still_red = [each for each in dict.fromkeys(red) if each not in settled]
        if options.shard:
            self.results.shards = shards.start_shard(index, count, suite, selected)
        if baseline:
            ids = {case.id for case in suite.cases}
            dropped = [each for each in baseline.outcomes if each not in ids]
            self.results.baseline = Baseline(source=baseline.source, gone=dropped)
        folder.remove_case_folders(case.id for case in self.cases)
        self.to_run = [i for i, case in enumerate(self.cases) if not case.plan.skip]
        root = str(folder.path.absolute())
        self.kept, self.reuses = reuse.KeptResults(strict=options.strict), options.reuse and not options.cluster
        if options.reuse and options.cluster:
            watcher.note("nothing is reused on a cluster, since a case may go to any of its machines")
        self.tasks = [self._build_task(self.cases[i], root) for i in self.to_run]
        mark_shared_references(self.tasks)

    def _select_failed(self, selected: list[PlannedCase]) -> tuple[list[PlannedCase], set[str]]:
        """Return the cases to run, and the ids that were red and that the suite no longer has."""
        if self.options.failed is None:
            return selected, set()
        red = set(_list_red_ids(self.options.failed, self.suite))
        if gone := red - {case.id for case in self.suite.cases}:
            self.watcher.note(f"red in that run, and no longer in the suite: {listing(sorted(gone))}")
        return [case for case in selected if case.id in red], gone

    def _complete(self, result: CaseResult, i: int) -> CaseResult:
        """Add what the suite and the baseline know. Empty fields stay unset, which keeps the journal short."""
        case = self.cases[i]
        result.position = self.positions[i]
        if case.matrix:
            result.name, result.matrix = case.base_id, case.matrix
        if case.description:
            result.description = case.description
        if result.status != "not_run" and (side := result.used or case.plan.model):
            result.runtime, result.device = side.runtime and shorten_runtime_name(side.runtime), side.device
        mask_record(result, but=("folder", "files", "digests"))
        if self.baseline:
            compare_with_baseline(result, self.baseline.outcomes.get(result.id))
        return result

    def execute(self, pool: WorkerPool) -> None:
        self._mask_heading()
        self.folder.start_journal(self.results)
        self.watcher.start(len(self.tasks))
        try:
            with writing(self.folder.path):
                waiting = list(range(len(self.tasks)))
                if self.reuses:
                    self._run_what_changed(pool, waiting)
                else:
                    self._run(pool, waiting)
        finally:
            self.watcher.stop()

    def _run(self, pool: WorkerPool, indices: list[int]) -> None:
        tasks = [self.tasks[index] for index in indices]
        pool.run_round(tasks, lambda i, findings: self._finish_case(indices[i], findings), self.stop, self._tick)

    def _run_what_changed(self, pool: WorkerPool, waiting: list[int]) -> None:
        """Kept passes are taken last, and only if they still hold, since a case may write what another reads."""
        for task in (task for task in self.tasks if task.hub_files and not self.stop.is_set()):
            pool.settle(task)
        while waiting and not self.stop.is_set():
            hits = {i: hit for i in waiting if (hit := self.kept.find(self.cases[self.to_run[i]], self.tasks[i]))}
            if len(hits) == len(waiting):
                for index, hit in hits.items():
                    self._finish_case(index, hit.take(self.tasks[index]))
                return
            self._run(pool, [index for index in waiting if index not in hits])
            self.kept.look_again()
            waiting = list(hits)

    def _mask_heading(self) -> None:
        """The time and the commit come from the clock and from git, and a history needs them whole."""
        mask_record(self.results, but=("cases", "started", "environment"))

    def _build_task(self, case: PlannedCase, root: str) -> Task:
        task = build_task(case)
        task.artefacts, task.all_mismatches = f"{root}/{name_case_folder(case.id)}", self.options.all_mismatches
        task.lists_contents = self.options.shard is not None
        if self.reuses:
            reuse.prepare_task(task, case)
        return task

    def _tick(self, progress: Mapping[str, Progress]) -> None:
        from orchestrator.reports.html import summary_html

        summary_html.prepare(self.options.templates)  # There is nothing else to do but wait.
        self.watcher.tick(progress)

    def _finish_case(self, index: int, findings: Findings) -> None:
        i, artefacts = self.to_run[index], str(self.tasks[index].artefacts)
        case = self.cases[i]
        result = verdict.judge(case.id, case.plan, findings, strict=self.options.strict)
        if not findings.reused:
            self.kept.withdraw(case, self.tasks[index], findings, result)
            if self.reuses and (notes := self.kept.keep(case, self.tasks[index], findings, result)):
                result.notes = [*result.notes, *map(to_printable, notes)]
        if os.path.isdir(artefacts):  # noqa: PTH112 (pathlib is slow for 100,000 cases)
            self.folder.note_files_of(result)
        result.digests, result.stated = self.digests.describe(case, findings), self.stated.describe(case)
        if result.benchmark and result.benchmark.cpu == self.results.environment[environment.CPU]:
            result.benchmark.cpu = None
        self.results.cases[i] = self._complete(result, i)
        self.folder.add_to_journal(result)
        if self.results.shards and findings.receipt:
            shards.add_contents(self.results.shards, self.suite, findings.receipt.files)
        if self.options.update_known_failures and case.known_failures:
            entry = verdict.derive_known_failure(case.plan, findings, is_listed=case.is_known_failure)
            if entry != case.plan.xfail:
                self.known_failure_changes[case.known_failures][i] = entry
        if result.reason != "interrupted":
            self.watcher.finish_case(result)
        if self.options.fail_fast and result.status in RED:
            self.stop.set()

    def conclude(self, commits: dict[str, str]) -> None:
        results = self.results
        results.finished = not self.stop.interrupted
        for case in results.cases if results.finished else ():
            if case.status == "not_run" and case.reason == "interrupted":
                case.reason, case.message = None, "--fail-fast stopped the run before it finished"
                results.failed_fast = True
        if self.stop.is_set():  # A worker may have gone on to cases that were sent ahead.
            self.folder.remove_case_folders(x.id for x in results.cases if x.status == "not_run" and not x.folder)
        results.environment |= environment.describe_software_and_models(results.cases) | mask_stated(commits)
        if results.shards:
            results.shards.contents |= commits
            shards.add_models(results.shards, self.selected, results.cases)
        self._mask_heading()
        verdict.conclude(results)
        if self.stop.interrupted:
            results.exit_code = EXIT_INTERRUPTED
        self.folder.publish(results, self.options.templates)
        add_to_step_summary(results)
        if not self.stop.is_set():
            cache_upkeep.prune(cache_upkeep.KEPT_DAYS)
        for path, entries in self.known_failure_changes.items():
            with writing(path):
                added, dropped = update_known_failures(path, {self.cases[i].id: entries[i] for i in sorted(entries)})
            self.watcher.note(f"{path}: {plural(added, 'failure')} noted, {dropped:,} dropped")


def _list_red_ids(run: Results, suite: Suite | None) -> list[str]:
    """List a run's red cases, those that it carries on and, given the `suite`, those of its missing shards."""
    red = [*run.still_red, *(case.id for case in run.cases if case.status in RED)]
    if suite and run.shards and run.shards.missing:  # Their cases never ran, and have no record.
        recorded = {case.id for case in run.cases}
        red += [case.id for case in suite.cases if case.id not in recorded]
    return list(dict.fromkeys(red))


def _is_all_green(run: Results, suite: Suite) -> bool:
    if run.exit_code != EXIT_PASSED or run.still_red:
        return False
    if run.suite != suite.name:
        raise UsageError(f"--failed names a green run of {run.suite!r}, which says nothing of {suite.name!r}")
    return True
