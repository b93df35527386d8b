"""An analysis looks into one set of inputs, so it narrows a sweep to one of its trials."""

import contextlib
from collections.abc import Iterator

from orchestrator import verdict
from orchestrator.common.errors import CaseError
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.sweeps.search import Search


@contextlib.contextmanager
def narrowing_to_one_trial(run: CaseRun) -> Iterator[None]:
    """Keep the smallest failing trial or, if none fails, the largest that passed. Any other case stays as it is.

    The block runs that trial and leaves its checks in the job's findings. They can't turn a failed sweep into a pass.
    """
    if (sweep := run.plan.sweep) is None or sweep.only:
        yield
        return
    with run.job.setting_findings_aside() as found:
        (search := Search(run, sweep)).examine()
    run.job.findings.notice(*found.notices)
    run.sides[0].take_damage()
    smallest = found.sweep and found.sweep.smallest
    run.plan.sweep = sweep.model_copy(update={"only": smallest or search.find_largest_pass()})
    yield
    if smallest and all(verdict.list_judged_checks(run.job.findings)):
        what = f"the sweep fails with {smallest.describe()}, but that trial passes when it is run again"
        raise CaseError("run", f"{what}, so the failure needs earlier calls or chance; `run` shows it")
