"""A new worker runs a sweep's smallest failing trial by itself, which shows whether its reproducer will fail."""

from dataclasses import dataclass

from orchestrator.execution.job import Job
from orchestrator.execution.work import Work
from orchestrator.records.sweeps import Trial


@dataclass
class TryAlone(Work[bool]):
    trial: Trial

    def perform(self, job: Job) -> bool:
        """Tell whether it fails. If it doesn't, the reproducer becomes the whole sweep."""
        # The parent imports this module too, and needs none of these.
        from orchestrator.execution.case_run import CaseRun
        from orchestrator.execution.sweeps.reproducer import write_suite
        from orchestrator.execution.sweeps.search import Search

        assert job.plan.sweep is not None
        run = CaseRun(job)
        if not (fails := Search(run, job.plan.sweep.model_copy(update={"only": self.trial})).find_smallest()):
            write_suite(run, None)
        return fails is not None
