"""Whether the keys of a case make sense together. Above all: whether the case could ever fail."""

from collections.abc import Iterator

from pydantic import ValidationError

from orchestrator import user_code
from orchestrator.comparators.base import COMPARATORS
from orchestrator.errors import UsageError
from orchestrator.runtimes.base import RUNTIMES
from orchestrator.suite.case import Case
from orchestrator.suite.messages import Mistake, explain
from orchestrator.suite.sides import SideSpec, model_side, reference_side

_EXCLUSIVE = (("inputs", "dataset"), ("model", "actual"), ("expected", "reference"), ("actual", "benchmark"))


def comparands(case: Case) -> set[str]:
    """Which of `expected`, `reference` and `labels` the case may have."""
    own = {key for key in ("expected", "reference", "labels") if getattr(case, key) is not None}
    return own | (case.dataset.provides() if case.dataset else set())


def incoherences(case: Case, *, recording: bool = False) -> Iterator[Mistake]:
    """Routes start at a key of the case; an empty one means the case itself."""
    if recording and case.reference:  # Here, the reference is what makes the expected outputs.
        yield from _check_sides(case)
        return
    for first, second in _EXCLUSIVE:
        if getattr(case, first) is not None and getattr(case, second) is not None:
            yield (second,), f"a case has `{first}` or `{second}`, not both; `null` unsets an inherited one", True
    for key, other in (("expected", "expected"), ("reference", "expected"), ("labels", "labels")):
        in_dataset = getattr(case.dataset, other, None) or (other == "labels" and getattr(case.dataset, "label", None))
        if getattr(case, key) is not None and in_dataset:
            yield (key,), f"the dataset has its own `{other}`, so the case can't have `{key}` too", True
    for key in ("expected", "actual"):
        if getattr(case, key) == {}:
            yield (key,), "must name at least one output", False
    if case.benchmark and case.benchmark.max_ratio and case.reference is None:
        yield ("benchmark", "max_ratio"), "`max_ratio` needs a `reference` to be timed against", True
    if case.rename and len(set(case.rename.values())) < len(case.rename):
        yield ("rename",), "two outputs are renamed to one name", False
    yield from _check_sides(case)
    yield from _check_checks(case)


def _check_sides(case: Case) -> Iterator[Mistake]:
    for prefix, settle in (((), model_side), (("reference",), reference_side)):
        try:
            side = settle(case)
        except UsageError as error:
            yield (*prefix, "model"), str(error), False
            return
        if side is not None:
            mistakes = [((*prefix, *route), message, at_key) for route, message, at_key in _check_side(side)]
            yield from mistakes
            if mistakes:  # The reference would only repeat them.
                return


def _check_side(side: SideSpec) -> Iterator[Mistake]:
    if side.model is None and (side.runtime is None or RUNTIMES[side.runtime].needs_model):
        yield (), "there is nothing to run: give a `model`, or stored outputs as `actual`", False
    elif side.runtime is not None:
        options = RUNTIMES[side.runtime].Options
        try:
            options.model_validate(side.options)
        except ValidationError as error:
            for route, message, at_key in explain(error, options, side.options):
                yield ("options", *route), f"options of runtime {side.runtime}: {message}", at_key


def _check_checks(case: Case) -> Iterator[Mistake]:
    given = comparands(case)
    if case.compare is None and not given and case.benchmark is None:
        advice = (
            "give it `expected`, `reference`, `labels`, a `benchmark`, or a check that stands alone, such as `range`"
        )
        yield (), f"this case could never fail: {advice}", False
    for i, check in enumerate(case.compare or ()):
        if not user_code.is_code(check.mode) and (lack := COMPARATORS[check.mode].lacks(check.options, given)):
            yield ("compare", i), f"mode {check.mode} needs {lack}", False
