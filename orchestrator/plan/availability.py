"""Keep a mistake from being taken for something that only this machine lacks."""

from orchestrator.common.errors import CaseError
from orchestrator.plan.plans import Plan, SidePlan
from orchestrator.runtimes.registry import RUNTIMES


def require_possible_elsewhere(plan: Plan) -> None:
    """Refuse a device that no machine has, so that an absent runtime or board can't hide `device: cdua`."""
    for role, side in (("model", plan.model), ("reference", plan.reference)):
        if side and side.runtime:
            require_possible_device(side.runtime, side, role)


def require_possible_device(runtime: str, side: SidePlan, role: str) -> None:
    kind = RUNTIMES[runtime]
    try:
        kind.require_possible_device(side.device, kind.Options.model_validate(side.options))
    except CaseError as error:
        raise CaseError("load", f"runtime {runtime} can't run the {role} on any machine: {error}") from None
