"""Plan what a case's model is run with, and what its reference inherits of that."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from orchestrator.common.errors import UsageError
from orchestrator.plan.encoding import Encoded, encode
from orchestrator.plan.keys import Case, ReferenceSpec
from orchestrator.plan.mistakes import Mistake, Route, explain
from orchestrator.plan.plans import SidePlan
from orchestrator.runtimes.registry import RUNTIMES, UnloadedRuntime, choose_default_runtime
from orchestrator.specs.models import HubRepository, ModelReference, PartsSpec

_SHARED_KEYS = (
    *("model", "runtime", "device", "threads", "options", "environment"),
    *("pool", "postprocess", "feed", "state", "kv_cache"),
)
SIDE_KEYS = (*_SHARED_KEYS, "reference")
NOTHING_TO_RUN = "there is nothing to run: give a `model`, or stored outputs as `actual`"
_USUAL_FOR_A_BUILD = "onnxruntime"  # A build has no runtime yet when its device's slot is taken.


@dataclass
class Sides:
    model: SidePlan | None = None
    reference: SidePlan | None = None
    encoded: Encoded = field(default_factory=dict)
    mistakes: list[Mistake] = field(default_factory=list)
    idle_keys: list[Mistake] = field(default_factory=list)  # Stated, and with no effect.
    differing: list[str] | None = None  # If there are two sides, they differ in these keys.
    has_state: bool = False  # A side carries something from one batch to the next.
    has_a_server: bool = False
    take_only_text: bool = False  # Every side has a tokenizer of its own.


def plan_sides(case: Case) -> Sides:
    """Plan both sides. The result depends only on `SIDE_KEYS`, and on whether there is an `actual`."""
    sides = Sides()
    if case.actual is None:
        keys = {key: getattr(case, key) for key in _SHARED_KEYS}
        sides.model = _plan_side(keys, (), sides)
    if case.reference is not None and not sides.mistakes:  # The reference would only repeat the mistakes.
        sides.reference = _plan_side(_inherit_keys(case, case.reference, sides.model), ("reference",), sides)
    model, reference = sides.model, sides.reference
    if model and reference:
        sides.differing = [key for key in SidePlan.model_fields if getattr(model, key) != getattr(reference, key)]
        if not sides.mistakes:
            sides.mistakes += _find_unseen_differences(model, reference, sides.differing)
    sides.has_state = any(side and side.state not in (None, "reset") for side in (model, reference))
    planned = [side for side in (model, reference) if side]
    sides.has_a_server = any(side.server for side in planned)
    sides.take_only_text = bool(planned) and not any(side.gives_logits for side in planned)
    if sides.has_state and reference and reference.batch:
        why = "each row carries its own `state`, so other batches would make other streams of the samples"
        advice = "remove `reference.batch`, or say `state: reset`"
        sides.mistakes.append(Mistake(("reference", "batch"), f"{why}; {advice}", at_key=True))
    if not sides.mistakes:
        handed_on = _list_keys_handed_on(case, model, reference)
        sides.idle_keys += (idle for idle in _find_idle_keys(model, case, ()) if idle.route[0] not in handed_on)
        sides.idle_keys += _find_idle_keys(reference, case.reference, ("reference",))
    sides.encoded = {role: encode(role, side) for role, side in (("model", model), ("reference", reference)) if side}
    return sides


def _plan_side(keys: dict[str, Any], route: Route, sides: Sides) -> SidePlan | None:
    try:
        keys["runtime"] = keys["runtime"] or _choose_runtime(keys["model"])
    except UsageError as error:
        sides.mistakes.append(Mistake((*route, "model"), str(error)))
        return None
    if keys["options"] and keys["device"]:
        try:
            kind = RUNTIMES[keys["runtime"] or _USUAL_FOR_A_BUILD]
            keys["device"] = kind.resolve_device(keys["device"], keys["options"])
        except UsageError as error:
            sides.mistakes.append(Mistake((*route, "device"), str(error)))
    side = SidePlan.model_construct(**{key: value for key, value in keys.items() if value is not None})
    sides.mistakes += [mistake._replace(route=(*route, *mistake.route)) for mistake in _find_mistakes(side)]
    return side


def _find_idle_keys(side: SidePlan | None, stated: Case | ReferenceSpec | None, route: Route) -> Iterator[Mistake]:
    """Yield the keys that the runtime ignores. A `device` is never idle: it says which slot to wait for."""
    if side is None or side.runtime is None or stated is None:
        return
    kind = RUNTIMES[side.runtime]
    for key, why in kind.explain_ignored_keys(side.options).items():
        if key != "device" and getattr(stated, key) is not None:
            yield Mistake((*route, key), why, at_key=True)
    for option, why in kind.explain_idle_options(side.device, stated.options or {}).items():
        yield Mistake((*route, "options", option), why, at_key=True)


def _list_keys_handed_on(case: Case, model: SidePlan | None, reference: SidePlan | None) -> set[str]:
    """A server ignores these, and a local reference that inherits them doesn't."""
    is_local = model and model.server and reference and not reference.server
    return {"model", "threads"} - case.reference.model_fields_set if is_local and case.reference else set()


def _choose_runtime(model: ModelReference | None) -> str | None:
    return choose_default_runtime(model) if model and model.suffix else None


def _find_mistakes(side: SidePlan) -> Iterator[Mistake]:
    for name in side.carried.keys() & (side.feed or {}).keys():
        yield Mistake(("feed", name), f"input {name!r} is fed by `state` already", at_key=True)
    if side.model is None and (side.runtime is None or RUNTIMES[side.runtime].needs_model):
        yield Mistake((), NOTHING_TO_RUN)
    elif side.runtime and isinstance(side.model, PartsSpec) and not RUNTIMES[side.runtime].takes_parts:
        advice = "onnxruntime and openvino do, and transformers takes the checkpoint"
        yield Mistake(("model",), f"runtime {side.runtime} takes no model of parts; {advice}")
    elif side.runtime is not None:
        options = RUNTIMES[side.runtime].Options
        try:
            options.model_validate(side.options)
        except ValidationError as error:
            for each in explain(error, options, side.options):
                message = f"options of runtime {side.runtime}: {each.message}"
                yield Mistake(("options", *each.route), message, each.at_key)


def _inherit_keys(case: Case, reference: ReferenceSpec, model: SidePlan | None) -> dict[str, Any]:
    """Return the reference's own keys, and those of the case that can mean the same for it."""
    own = {key: getattr(reference, key) for key in reference.model_fields_set}
    keys = {key: getattr(case, key) for key in _SHARED_KEYS} | own
    if "preprocess" in own:
        keys["starts_from_raw_data"] = True
    if "model" in own:  # These name the inputs and outputs of another model.
        keys |= {"feed": own.get("feed"), "state": own.get("state")}
    if case.runtime and "model" in own and "runtime" not in own:
        kind = RUNTIMES[case.runtime]
        # All that is known of a runtime in the user's file is that it loads the case's own kind of model.
        is_alike = kind is UnloadedRuntime and _get_suffix(own["model"]) == _get_suffix(case.model)
        could_run = kind.takes_parts or not isinstance(own["model"], PartsSpec)
        could_run &= (
            is_alike or not own["model"] or kind.would_run(own["model"], case.options or {}, own.get("options"))
        )
        if not could_run:
            keys |= {"runtime": None, "options": own.get("options")}
            if not kind.knows_devices:  # A board's name, say, means nothing to another runtime.
                keys["device"] = own.get("device")
    try:
        runtime = keys["runtime"] or _choose_runtime(keys["model"])
    except UsageError:
        return keys
    # A built model's runtime may yet turn out to be the same.
    may_be_same = model is not None and "runtime" not in own and None in (model.runtime, runtime)
    if not (may_be_same or (model is not None and model.runtime == runtime)):
        keys["options"] = own.get("options")
    if runtime and RUNTIMES[runtime].only_cpu:
        keys["device"] = own.get("device")
    return keys


def _get_suffix(model: ModelReference | None) -> str | None:
    return "/" if isinstance(model, HubRepository) else getattr(model, "suffix", None)


def _find_unseen_differences(model: SidePlan, reference: SidePlan, differing: list[str]) -> Iterator[Mistake]:
    """Refuse a reference that differs only in what its runtime ignores, since it is the model once more."""
    if model.runtime is None or model.runtime != reference.runtime:
        return
    kind = RUNTIMES[model.runtime]
    ignored = kind.explain_ignored_keys(model.options)
    with_defaults = (kind.Options.model_validate(side.options).model_dump() for side in (model, reference))
    if "options" in differing and operator.eq(*with_defaults):
        differing = [key for key in differing if key != "options"]
    if all(key in ignored for key in differing):
        for key in differing:
            message = f"{ignored[key]}, so the model would be compared with itself"
            yield Mistake(("reference", key), message, at_key=True)
