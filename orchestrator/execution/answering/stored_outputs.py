"""A case's `actual` stands in for its model: the outputs were stored by something that ran elsewhere."""

from orchestrator.common.dtypes import Values
from orchestrator.execution.batches import hooks
from orchestrator.execution.batches.reading import Cutter
from orchestrator.execution.batches.side_batch import CaseBatch
from orchestrator.execution.job import Job
from orchestrator.execution.outputs.pairing import warn_of_same_file
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.sources import Unread


class StoredOutputs:
    def __init__(self, job: Job, opener: Opener) -> None:
        self._job, self._plan = job, job.plan
        sources = {} if job.plan.actual is None else opener.open_tensors(job.plan.actual, "actual")
        self.cutters = {name: Cutter(source) for name, source in sources.items()}

    def read(self, batch: CaseBatch) -> Values:
        outputs = {
            name: cutter.cut_next(batch.samples.rows) if self._plan.dataset else Unread.whole(cutter.source)
            for name, cutter in self.cutters.items()
        }
        if self._plan.postprocess:
            self._warn_before_postprocess(batch)
        return hooks.postprocess(self._job, self._plan.postprocess, outputs, batch.for_model)

    def _warn_before_postprocess(self, batch: CaseBatch) -> None:
        """What the hook makes of stored outputs no longer shows their files, or whether rows were missing."""
        expected = {each.source.origin: each.source for each in (batch.expected or {}).values()}
        for name, cutter in self.cutters.items():
            self._job.findings.notice(*cutter.source.doubt_titles())
            if namesake := expected.get(cutter.source.origin):
                self._job.findings.notice(*warn_of_same_file(name, cutter.source, namesake))
