"""Find the keys that don't go with `generate`, or that need it."""

from collections.abc import Iterator

from orchestrator.plan.keys import Case
from orchestrator.plan.mistakes import Mistake
from orchestrator.plan.plans import SidePlan
from orchestrator.plan.sides import Sides

_TOKEN_GATES = ("max_ttft_ms", "min_tokens_per_second")


def find_mistakes(case: Case, sides: Sides) -> Iterator[Mistake]:
    model, reference = sides.model, sides.reference
    if case.generate is None:
        for key in _TOKEN_GATES:
            if getattr(case.benchmark, key, None):
                yield Mistake(("benchmark", key), f"`{key}` needs `generate`", at_key=True)
        differs_in_cache = model and reference and model.kv_cache != reference.kv_cache
        if differs_in_cache and _omit_cache(sides.model) == _omit_cache(sides.reference):
            message = "`kv_cache` has no effect without `generate`, so the model would be compared with itself"
            yield Mistake(("reference", "kv_cache"), message, at_key=True)
        return
    if case.inputs is None and case.dataset is None and case.preprocess is None:
        yield Mistake(("generate",), "`generate` needs prompts: a `dataset`, or `inputs` with `input_ids`", at_key=True)
    if case.dataset and getattr(case.dataset, "tokenizer", "") is None and case.preprocess is None:
        yield Mistake(("dataset",), "`generate` needs the prompts as tokens: give the dataset a `tokenizer`", True)
    if any(side and side.state not in (None, "reset") for side in (model, reference)):
        route = ("state",) if case.state else ("reference", "state")
        yield Mistake(route, "`generate` keeps the cache itself, and starts each answer fresh; remove `state`", True)


def _omit_cache(side: SidePlan | None) -> object:
    return side and [getattr(side, key) for key in SidePlan.model_fields if key != "kv_cache"]


def find_idle_keys(case: Case, sides: Sides) -> Iterator[Mistake]:
    is_the_same = sides.model and sides.reference and sides.model.kv_cache == sides.reference.kv_cache
    is_stated = case.generate and case.reference and case.reference.kv_cache is not None
    if is_stated and is_the_same and _omit_cache(sides.model) == _omit_cache(sides.reference):
        message = "`kv_cache` is the same on both sides, so the model is compared with itself"
        yield Mistake(("reference", "kv_cache"), message, at_key=True)
    if case.generate and case.actual is not None and case.reference is None:
        yield Mistake(("generate",), "`generate` has no effect: the outputs are stored as `actual`", at_key=True)
    if case.generate is None:
        for route, side in (((), case), (("reference",), case.reference)):
            if side and side.kv_cache is not None:
                yield Mistake((*route, "kv_cache"), "`kv_cache` has no effect without `generate`", at_key=True)
