"""To evaluate is to put a run's outputs through checks. Examining, benchmarks and the analyses all do it here."""

from collections.abc import Callable, Iterable

from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.records.findings import Findings
from orchestrator.records.results import MEMORY, Check

Observer = Callable[[Pairing], None]


def evaluate(
    run: CaseRun, *observers: Observer, checker: Checker | None = None, pairings: Iterable[Pairing] | None = None
) -> Findings:
    """Return the findings, whose checks hold the margins. Each observer sees each pairing after the checker.

    By default the case's sides answer all of its data, and its own checks judge them.
    """
    checker = checker or Checker(run.plan)
    for pairing in run.run_batches() if pairings is None else pairings:
        run.job.enter("comparing", "run")
        checker.update(pairing)
        for observe in observers:
            observe(pairing)
    run.job.enter("comparing", "run")
    findings = checker.finish()
    findings.checks[:0] = [
        Check(mode=MEMORY, output=damage.input, passed=False, message=damage.text, failed_on="values")
        for damage in (run.model.side.take_damage() if run.model else ())
    ]
    return findings
