"""Refuse what a served side can't do, and what only a server can."""

from collections.abc import Iterator

from orchestrator import user_code
from orchestrator.checks.base import COMPARATORS, LED_ANSWERS
from orchestrator.checks.generation import LOGITS
from orchestrator.plan.keys import BenchmarkSpec, Case, CheckSpec
from orchestrator.plan.mistakes import Mistake, Route
from orchestrator.plan.plans import SidePlan
from orchestrator.plan.sides import Sides

_INSTEAD = "use `generation` with a local reference, or a check on `text`"


def find_server_mistakes(case: Case, sides: Sides) -> Iterator[Mistake]:
    if sides.mistakes or not (sides.has_a_server or case.benchmark):
        return
    model, reference = sides.model, sides.reference
    sides_by_route: dict[Route, SidePlan | None] = {(): model, ("reference",): reference}
    for route, side in sides_by_route.items():
        if side and side.server:
            yield from (each._replace(route=(*route, *each.route)) for each in _find_unusable_keys(side))
    if not all(side.gives_logits for side in (model, reference) if side):
        yield from _find_needs_of_logits(case, reference)
    if case.benchmark and model:
        yield from _find_unworkable_load(case, case.benchmark, sides, model)


def _find_unusable_keys(side: SidePlan) -> Iterator[Mistake]:
    if side.model is None and "{model}" in str(side.options.get("start")):
        yield Mistake(("options", "start"), "`start` holds {model}, so this side needs a `model`", at_key=True)
    if side.environment:
        advice = "put its launcher in `start`, and give `environment` only to a local side"
        yield Mistake(("environment",), f"a server takes no `environment`; {advice}", at_key=True)
    if not side.gives_logits:
        stated = {"feed": side.feed, "state": side.state, "kv_cache": not side.kv_cache, "batch": side.batch}
        for key in (key for key, value in stated.items() if value):
            message = f"the server gets plain text, and decodes by itself, so it takes no `{key}`"
            yield Mistake((key,), message, at_key=True)


def _find_needs_of_logits(case: Case, reference: SidePlan | None) -> Iterator[Mistake]:
    if case.dataset and case.dataset.is_for_a_decoder and not case.generate:
        subject = "a running text" if case.dataset.is_running_text else "a choice"
        yield Mistake(("dataset",), f"{subject} is judged by logits, and a server gives none; {_INSTEAD}", True)
    for i, check in enumerate(case.compare or () if case.generate else ()):
        if user_code.is_code(check.mode):
            continue
        if _reads_logits(check) and not (case.postprocess and check.output is None):  # A hook may make numbers.
            yield Mistake(("compare", i), f"mode {check.name} needs logits, and a server gives none; {_INSTEAD}")
        elif reference and not reference.gives_logits and _needs_a_lead(check):
            advice = "make the local model the reference, or use a check on `text`"
            yield Mistake(
                ("compare", i), f"mode {check.name} needs the reference's logits, and a server gives none; {advice}"
            )


def _reads_logits(check: CheckSpec) -> bool:
    return check.output == LOGITS or (check.output is None and COMPARATORS[check.mode].reads_logits())


def _needs_a_lead(check: CheckSpec) -> bool:
    given = {"reference", "expected", "labels"}
    return bool(check.find_unmet_need(given)) and not check.find_unmet_need({*given, LED_ANSWERS})


def _find_unworkable_load(case: Case, timing: BenchmarkSpec, sides: Sides, model: SidePlan) -> Iterator[Mistake]:
    takes_requests = bool(model.server) and not (case.generate and model.gives_logits)
    if timing.rate and not takes_requests:
        message = "`rate` is for a server that answers with one request; use `requests`"
        yield Mistake(("benchmark", "rate"), message, at_key=True)
    if takes_requests and sides.has_state:
        yield Mistake(("benchmark",), "timed requests come in any order, so they can't carry a `state`", at_key=True)
    if timing.max_ratio and case.generate and sides.reference and model.gives_logits != sides.reference.gives_logits:
        why = "a server's answers end by themselves, and a local model's timed ones don't"
        yield Mistake(("benchmark", "max_ratio"), f"{why}, so `max_ratio` needs two servers here", at_key=True)
