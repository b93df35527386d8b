"""Run the sides on the data that a first suite could have."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

from orchestrator.common.errors import UsageError
from orchestrator.common.wording import to_one_line
from orchestrator.execution.inspection.trials import MeasureOutputs, TrySides
from orchestrator.execution.work import Work
from orchestrator.plan.keys import get_adapter
from orchestrator.runtimes.decoding.cache_ports import AFTER_AN_ENCODER
from orchestrator.scheduler.pool import WorkerPool
from orchestrator.session.init.first_data import FirstData
from orchestrator.session.init.first_limits import Measured
from orchestrator.session.init.inspected_model import InspectedModel, build_init_task
from orchestrator.tensors.plain.signature import TensorInfo

Found = TypeVar("Found")


class FirstRun(NamedTuple):
    data: FirstData
    plan: dict[str, Any]
    outputs: list[list[TensorInfo]]  # These are each side's, or none if the run failed.
    remarks: str  # They are comments in `defaults`.
    fault: str | None = None

    def require_success(self, suite: str) -> str:
        """Return the suite if it is known to run."""
        if self.fault:
            advice = "Give this draft inputs of your own, and check its outputs:"
            raise UsageError(f"no data that `init` can make up runs: {self.fault}\n{advice}\n\n{suite}")
        return suite

    def measure_outputs(self, sides: list[InspectedModel], pool: WorkerPool, **keys: Any) -> Measured:
        """Only a limit on noise has a use for spoilt data, and float32 gets none."""
        return self.measure(MeasureOutputs(spoils=not all(side.is_float32 for side in sides)), pool, **keys) or {}

    def measure(self, work: Work[Found], pool: WorkerPool, **keys: Any) -> Found | None:
        if self.fault:
            return None
        outcome = pool.perform(work, build_init_task(**self.plan | keys))
        return None if outcome.findings.fault else outcome.read_result()


def plan_sides(sides: list[InspectedModel], data: FirstData) -> dict[str, Any]:
    plan = {}
    for role, side, feed in zip(("model", "reference"), sides, data.feeds, strict=False):
        stated = get_adapter("feed").validate_python({name: each.as_feed() for name, each in feed.items()})
        plan[role] = side.side.model_copy(update={"feed": stated})
    return plan


def try_data(sides: list[InspectedModel], offers: Iterable[FirstData], pool: WorkerPool) -> FirstRun:
    """Settle on the first data that the sides can run on, or else on the last."""
    fault, failures = "", dict[str, str]()
    for data in offers:
        plan = data.keys | plan_sides(sides, data)
        outcome = pool.perform(TrySides(), build_init_task(**plan))
        if not outcome.findings.fault:
            failures.pop(data.origin, None)
            return FirstRun(data, plan, outcome.read_result(), _render_failures(failures))
        fault = failures[data.origin] = to_one_line(outcome.findings.fault.message, 400)
    if any(info.name == AFTER_AN_ENCODER for side in sides for info in side.inputs):
        fault += f". An encoder-decoder model needs {AFTER_AN_ENCODER!r} too"
    return FirstRun(data, plan, [], _render_failures(failures), fault)


def _render_failures(failures: dict[str, str]) -> str:
    remark = "  # The checkpoint's {} isn't used, since its data failed: {}\n"
    return "".join(remark.format(origin, fault) for origin, fault in failures.items() if origin)
