"""A worker mends a case, or says why it can't."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.analysis.mend.budget import Budget, StoppedError
from orchestrator.analysis.mend.judging import Judge
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code
from orchestrator.common.part_names import PARTS
from orchestrator.common.wording import listing
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.job import Job
from orchestrator.execution.work import Work
from orchestrator.records.analyses import Mended, Sizes
from orchestrator.records.results import DOUBT, LATENCY, CaseResult, describe_failures, select_failed
from orchestrator.runtimes.onnx import graphs
from orchestrator.runtimes.onnx.quantisation import read_quantisation
from orchestrator.tensors.plain.onnx_values import list_weight_files

_TAKES = "mend takes a quantised or float16 ONNX file as the `model`, and its ONNX source as the `reference`"


def name_mended(part: str) -> str:
    return f"mended/{part}.onnx" if part else "mended.onnx"


MODEL_FILES = [(name, f"{name}.data") for name in map(name_mended, ("", *PARTS))]  # Each graph, and its weights.


@dataclass
class MendCase(Work[Mended]):
    scratch: str  # The mended model is left here.
    most_evaluations: int | None

    def perform(self, job: Job) -> Mended:
        run, budget = CaseRun(job), Budget(Path(self.scratch), self.most_evaluations, job.task.timeout)
        _require_graphs(run)
        model, reference = (list(map(Path, side.loaded.files.values())) for side in run.sides)
        found = Mended(case=job.task.id, bytes=Sizes(model=_weigh(model), reference=_weigh(reference)))
        judge = Judge(run, budget)
        try:
            budget.spend_last("running the case as it is")
            before = judge.examine_as_it_is()
            found.passed = before.status == "passed"
            if not found.passed and not any(map(_is_in_low_precision, model)):
                raise DataError(f"{_TAKES}; the model is neither, so `orchestrator locate` is the one to ask")
            if obstacle := _find_obstacle(before, judge):
                found.notes.append(obstacle)
            else:
                from orchestrator.analysis.mend.cure import Cure  # Only a worker should pay for importing onnx.

                Cure(run, judge, budget, before, found).run(Path(self.scratch))
        except StoppedError as error:
            found.notes.append(f"{error} before the case had run once.")
        found.evaluations = budget.spent
        return found


def _require_graphs(run: CaseRun) -> None:
    run.job.enter("reading the graphs", "data")
    for side in (x for x in run.sides if not all(file.lower().endswith(".onnx") for file in x.loaded.files.values())):
        raise DataError(f"{_TAKES}; the {side.role} is no ONNX file")
    own, theirs = (list(side.loaded.parts) for side in run.sides)
    if own != theirs:
        advice = "mend needs each part's own source, so name the same parts in the reference's `model`"
        raise DataError(f"the model has the parts {listing(own)}, and the reference {listing(theirs)}; {advice}")


def _is_in_low_precision(graph: Path) -> bool:
    return bool(read_quantisation(str(graph)) or graphs.computes_in_float16(graph, True))


def _weigh(model: list[Path]) -> int:
    return sum(file.stat().st_size for graph in model for file in (graph, *list_weight_files(graph)))


def _find_obstacle(before: CaseResult, judge: Judge) -> str | None:
    failed = select_failed(before.checks)
    if not failed:
        return "The case passes as it is, so there is nothing to mend."
    if of_the_source := select_failed(judge.source_on_all.values()):
        return f"Not even the source passes: {describe_failures(of_the_source)}"
    if all(x.mode == LATENCY or (x.mode == DOUBT and Code.FLOAT16_WIDENED not in x.message) for x in failed):
        return f"Its outputs pass their checks, and more float wouldn't change this: {before.message}"
    return None
