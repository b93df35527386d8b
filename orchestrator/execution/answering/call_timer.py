"""Times a side that answers with one call."""

from orchestrator.common.notices import note
from orchestrator.execution.answering.answerer import Answerer, Timer
from orchestrator.execution.batches.reshaping import reshape
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.on_host import timed_calls
from orchestrator.execution.on_host.timing import Call


class CallTimer(Timer):
    default_iterations, has_one_path = 100, False

    def __init__(self, answerer: Answerer) -> None:
        self._answerer, self._side = answerer, answerer.side

    def reshape(self, batch: SideBatch, shapes: dict[str, list[int]]) -> SideBatch:
        return reshape(batch, shapes)

    def time_first_call(self, batch: SideBatch) -> tuple[float, bool]:
        side, inputs = self._side, self._answerer.build_inputs(batch)
        side.job.enter("benchmarking", "run", "model")
        nanoseconds, overwrites = side.host.call(timed_calls.time_first_inference, side.runtime, inputs)
        if overwrites:
            side.job.findings.notice(note("the model overwrites its inputs, so its latency includes restoring them"))
        return nanoseconds / 1e6, overwrites

    def bind(self, batch: SideBatch, *, restore: bool) -> Call:
        side, runtime, inputs = self._side, self._side.runtime, self._answerer.build_inputs(batch)
        side.job.enter("benchmarking", "run", "model")
        # Calls in flight together are judged, and so must each start as the case's first does.
        is_judged = runtime.request.requests > 1 and runtime.holds_declared_state()
        starts_fresh = is_judged or side.starts_each_call_fresh(batch)
        resets = starts_fresh and runtime.keeps_state is not False and runtime.can_reset
        return side.host.hold(timed_calls.bind_call, runtime, inputs, resets, restore)
