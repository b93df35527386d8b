"""A trial is the case at one point, with a worker of its own.

To compare speed, two such workers take turns. One worker with two sides would give both the same checkout.
"""

import functools
from dataclasses import dataclass

from orchestrator import verdict
from orchestrator.analysis.bisect.lines import Line, PreparingError, Setting
from orchestrator.common.errors import CaseError, UsageError
from orchestrator.common.wording import listing
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.job import Job
from orchestrator.execution.work import Work
from orchestrator.records.results import Benchmark, CaseResult
from orchestrator.scheduler.pool import open_local_pool
from orchestrator.scheduler.tasks import build_task
from orchestrator.session.provenance.stated_keys import StatedKeys
from orchestrator.suite.case_template import PlannedCase
from orchestrator.suite.loader import load_suite
from orchestrator.suite.selection import explain_empty_selection, select_cases
from orchestrator.suite.variables import parse_assignments

_TURNS_TO_A_BENCHMARK, _FEWEST_CALLS, _USUAL_CALLS = 5, 3, 5


@dataclass
class TakeTurn(Work[Benchmark]):
    """This is a short form of the case's own benchmark, with no gate. Only a tail needs all of its calls."""

    def perform(self, job: Job) -> Benchmark:
        from orchestrator.execution.benchmark.measuring import run_benchmark

        if (spec := job.plan.benchmark) is None:
            raise CaseError("data", "it has no `benchmark`")
        changes: dict[str, object] = dict.fromkeys(("max_ratio", "max_growth", "counters"))
        if spec.percentile == 50 and spec.seconds:
            changes["seconds"] = spec.seconds / _TURNS_TO_A_BENCHMARK
        elif spec.percentile == 50:
            calls = spec.iterations // _TURNS_TO_A_BENCHMARK if spec.iterations else _USUAL_CALLS
            changes["iterations"] = max(calls, _FEWEST_CALLS, spec.requests)
        job.plan.benchmark = spec = spec.model_copy(update=changes | {"warmup": min(spec.warmup, 2)})
        return run_benchmark(CaseRun(job), spec).figures


class Trial:
    def __init__(self, line: Line, point: str, glob: str, setup_timeout: float | None, *, to_stay: bool) -> None:
        self.point, self._line, self._glob, self._to_stay = point, line, glob, to_stay
        self._pool = open_local_pool(None, setup_timeout, 1)

    def close(self) -> None:
        self._pool.close()

    @functools.cached_property
    def _prepared(self) -> tuple[Setting, PlannedCase] | str:
        """Return the case, or why there is none here."""
        try:
            setting = self._line.prepare(self.point, to_stay=self._to_stay)
        except PreparingError as error:
            return str(error)
        try:
            with setting.entered():
                suite = load_suite(setting.suite, parse_assignments(list(setting.assignments), "--var"))
        except UsageError as error:
            return str(error).replace(setting.mirror, "")
        if len(cases := select_cases(suite, [self._glob], ())) > 1:
            raise UsageError(f"bisect takes one case, and -k {self._glob} selects {listing((x.id for x in cases), 5)}")
        if not cases:
            return explain_empty_selection(suite.cases, [self._glob], ())
        self._line.require_own_files(self.point, cases[0].paths)
        return setting, cases[0]

    def run(self) -> CaseResult:
        if isinstance(self._prepared, str):
            return CaseResult(id=self._glob, status="error", reason="load", message=self._prepared)
        setting, case = self._prepared
        if case.plan.skip:
            return verdict.build_pending_result(case.id, case.plan)
        task = build_task(case)
        task.lists_contents = True
        with setting.entered():
            findings = self._pool.run_one(task)
        self._line.require_own_files(self.point, list(findings.receipt.files) if findings.receipt else [])
        result = verdict.judge(case.id, case.plan, findings)
        result.stated, result.message = StatedKeys().describe(case), result.message.replace(setting.mirror, "")
        return result

    def time(self) -> Benchmark:
        """Take one turn. The model stays loaded for the next."""
        if isinstance(self._prepared, str):
            raise PreparingError(self._prepared)
        setting, case = self._prepared
        with setting.entered():
            outcome = self._pool.perform(TakeTurn(), build_task(case))
        if fault := outcome.findings.fault:
            raise PreparingError(fault.message)
        return outcome.read_result()
