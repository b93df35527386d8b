"""An analysis looks into one set of inputs, so it narrows a sweep to one of its trials."""

from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.sweeps.search import Search


def narrow_to_one_trial(run: CaseRun) -> None:
    """Keep the smallest failing trial or, if none fails, the largest that passed. Any other case stays as it is."""
    if (sweep := run.plan.sweep) is None or sweep.only:
        return
    with run.job.setting_findings_aside() as found:
        (search := Search(run, sweep)).examine()
    run.job.findings.notice(*found.notices)
    run.sides[0].take_damage()
    trial = (found.sweep and found.sweep.smallest) or search.find_largest_pass()
    run.plan.sweep = sweep.model_copy(update={"only": trial})
