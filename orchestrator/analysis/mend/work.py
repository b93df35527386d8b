"""A worker mends a case, or says why it can't."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.analysis.mend.budget import Budget, StoppedError
from orchestrator.analysis.mend.judging import Judge
from orchestrator.common.errors import DataError
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.job import Job
from orchestrator.execution.work import Work
from orchestrator.records.analyses import Mended, Sizes
from orchestrator.records.results import DOUBT, LATENCY, CaseResult, describe_failures, select_failed
from orchestrator.runtimes.onnx import graphs
from orchestrator.runtimes.onnx.quantisation import read_quantisation
from orchestrator.tensors.plain.onnx_values import list_weight_files

MODEL_FILES = "mended.onnx", "mended.onnx.data"
_TAKES = "mend takes a quantised or float16 ONNX file as the `model`, and its ONNX source as the `reference`"


@dataclass
class MendCase(Work[Mended]):
    scratch: str  # The mended model is left here.
    most_evaluations: int | None

    def perform(self, job: Job) -> Mended:
        run, budget = CaseRun(job), Budget(Path(self.scratch), self.most_evaluations, job.task.timeout)
        for side in (each for each in run.sides if not each.runtime.request.model.lower().endswith(".onnx")):
            side.job.enter("reading the graphs", "data")
            raise DataError(f"{_TAKES}; the {side.role} is no ONNX file")
        model, reference = (Path(side.runtime.request.model) for side in run.sides)
        found = Mended(case=job.task.id, bytes=Sizes(model=_weigh(model), reference=_weigh(reference)))
        judge = Judge(run, budget)
        try:
            budget.spend_last("running the case as it is")
            before = judge.examine_as_it_is()
            found.passed = before.status == "passed"
            if not found.passed and not (read_quantisation(str(model)) or graphs.computes_in_float16(model, True)):
                raise DataError(f"{_TAKES}; the model is neither, so `orchestrator locate` is the one to ask")
            if obstacle := _find_obstacle(before, judge):
                found.notes.append(obstacle)
            else:
                from orchestrator.analysis.mend.cure import Cure  # Only a worker should pay for importing onnx.

                Cure(run, judge, budget, before, found).run(Path(self.scratch, MODEL_FILES[0]))
        except StoppedError as error:
            found.notes.append(f"{error} before the case had run once.")
        found.evaluations = budget.spent
        return found


def _weigh(model: Path) -> int:
    return sum(file.stat().st_size for file in (model, *list_weight_files(model)))


def _find_obstacle(before: CaseResult, judge: Judge) -> str | None:
    failed = select_failed(before.checks)
    if not failed:
        return "The case passes as it is, so there is nothing to mend."
    if of_the_source := select_failed(judge.source_on_all.values()):
        return f"Not even the source passes: {describe_failures(of_the_source)}"
    if all(x.mode == LATENCY or (x.mode == DOUBT and "float16-widened" not in x.message) for x in failed):
        return f"Its outputs pass their checks, and more float wouldn't change this: {before.message}"
    return None
