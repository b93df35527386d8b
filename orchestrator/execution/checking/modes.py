"""Loads the modes of a plan's checks, and says what they ask of its data. A user's own is loaded only here."""

from pydantic import ValidationError

from orchestrator.checks.base import COMPARATORS, Comparator, Mode
from orchestrator.checks.metrics.base import TaskMetric
from orchestrator.common.dtypes import LabelKind
from orchestrator.common.errors import CaseError, UsageError
from orchestrator.plan.keys import CheckSpec
from orchestrator.plan.mistakes import explain_in_one_line
from orchestrator.plan.plans import Plan


def load_mode(spec: CheckSpec) -> type[Mode]:
    """This is where the options of a user's own turn out to be wrong."""
    try:
        _ = spec.options, spec.left_out
        return COMPARATORS[spec.mode]
    except UsageError as error:
        raise CaseError("load", str(error)) from None
    except ValidationError as error:
        mistakes = explain_in_one_line(error, COMPARATORS[spec.mode].Options, spec.model_extra)
        raise CaseError("load", f"options of {spec.name}: {mistakes}") from None


def is_a_metric(spec: CheckSpec) -> bool:
    return issubclass(load_mode(spec), TaskMetric)


def has_a_metric(plan: Plan) -> bool:
    return any(map(is_a_metric, plan.compare or ()))


def needs_reruns(plan: Plan, default_mode: str | None) -> bool:
    if plan.compare is None:
        return default_mode is not None and COMPARATORS[default_mode].needs_reruns
    return any(load_mode(spec).needs_reruns for spec in plan.compare)


def choose_label_kind(plan: Plan) -> LabelKind | None:
    """Return the narrowest kind that a check needs. Unless some check could take others, they are class ids."""
    modes = [load_mode(spec) for spec in plan.compare or ()]
    if all(issubclass(mode, Comparator) and "str" not in mode.kinds for mode in modes):
        return "class"
    kinds: tuple[LabelKind, ...] = ("class", "number", "text")
    return next((kind for kind in kinds if any(mode.label_kind == kind for mode in modes)), None)
