"""A watched case is examined as any other, between taking stock and keeping its reference's outputs."""

import contextlib

from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.examination import examine, examine_run
from orchestrator.execution.job import Job
from orchestrator.execution.reuse.kept_reference import KeptReference, may_keep_reference
from orchestrator.execution.reuse.stocktaking import taking_stock
from orchestrator.receipts.watch import Watch


def examine_watched(job: Job, watch: Watch) -> None:
    with taking_stock(job, watch), contextlib.ExitStack() as closing:
        kept = KeptReference(job, watch, closing) if may_keep_reference(job.plan) else None
        with contextlib.closing(job):
            if kept:
                examine_run(CaseRun(job, load_reference=kept.load))
            else:
                examine(job)
        if kept:
            kept.finish()
