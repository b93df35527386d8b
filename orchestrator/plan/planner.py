"""Make a case's plan. Keys that don't go together are refused here, and those with no effect are named."""

from collections.abc import Iterator
from typing import NamedTuple

from orchestrator import user_code
from orchestrator.checks.base import LED_ANSWERS
from orchestrator.plan.dataset_mistakes import find_dataset_mistakes
from orchestrator.plan.encoding import AS_STATED, Encoded
from orchestrator.plan.keys import Case
from orchestrator.plan.mistakes import Mistake
from orchestrator.plan.plans import Plan
from orchestrator.plan.server_mistakes import find_server_mistakes
from orchestrator.plan.sides import SIDE_KEYS, Sides, plan_sides
from orchestrator.plan.sweep_mistakes import find_sweep_mistakes
from orchestrator.runtimes.registry import RUNTIMES

ENCODED_KEYS = AS_STATED.union(SIDE_KEYS)
_EXCLUSIVE = (
    ("inputs", "dataset"),
    ("model", "actual"),
    ("expected", "reference"),
    ("actual", "benchmark"),
    ("generate", "pool"),
    *(("sweep", key) for key in ("dataset", "actual", "labels", "generate", "benchmark")),
)
_TOKEN_GATES = ("max_ttft_ms", "max_tpot_ms", "min_tokens_per_second")


class Planned(NamedTuple):
    """The mistakes' routes start at a key of the case; an empty one means the case itself."""

    plan: Plan
    encoded: Encoded
    mistakes: list[Mistake]
    idle_keys: list[Mistake]


class Planner:
    def __init__(self, *, recording: bool = False) -> None:
        self._recording = recording
        self._sides: dict[tuple[object, ...], Sides] = {}  # Many cases share theirs.

    def plan(self, case: Case, stated: Encoded) -> Planned:
        """Plan a case. `stated` holds those of its keys that are `ENCODED_KEYS`, as JSON."""
        alike = (case.actual is None, *map(stated.get, SIDE_KEYS))
        sides = self._sides.get(alike) or self._sides.setdefault(alike, plan_sides(case))
        encoded = {key: text for key, text in stated.items() if key in AS_STATED}
        plan = Plan(
            model=sides.model,
            reference=sides.reference,
            **{key: getattr(case, key) for key in encoded},
            timeout=case.timeout,
            memory=case.memory and int(case.memory),
            retries=case.retries,
            skip=case.skip,
            xfail=case.xfail,
            if_unavailable=case.if_unavailable,
            allow_warnings=case.allow_warnings or (),
        )
        mistakes = list(sides.mistakes)
        if not (self._recording and case.reference):  # There, the reference is what makes the expected outputs.
            mistakes += [*_find_clashing_keys(case), *_find_unworkable_checks(case)]
        mistakes += [*_find_generate_mistakes(case, sides), *_find_unmeasurable_keys(case, sides)]
        mistakes += [*find_sweep_mistakes(case, sides), *find_server_mistakes(case, sides)]
        mistakes += find_dataset_mistakes(case, sides)
        idle_keys = [*sides.idle_keys, *_find_idle_keys(case), *_find_idle_generate_keys(case, sides)]
        return Planned(plan, encoded | sides.encoded, mistakes, idle_keys)


def _find_clashing_keys(case: Case) -> Iterator[Mistake]:
    for first, second in _EXCLUSIVE:
        if getattr(case, first) is not None and getattr(case, second) is not None:
            message = f"a case has `{first}` or `{second}`, not both; `null` unsets an inherited one"
            yield Mistake((second,), message, at_key=True)
    if case.dataset:
        for key, other in (("expected", "expected"), ("reference", "expected"), ("labels", "labels")):
            if getattr(case, key) is not None and other in case.dataset.states():
                message = f"the dataset has its own `{other}`, so the case can't have `{key}` too"
                yield Mistake((key,), message, at_key=True)
    for key in ("expected", "actual"):
        if getattr(case, key) == {}:
            yield Mistake((key,), "must name at least one output")
    timing, reference = case.benchmark, case.reference
    if timing and timing.max_ratio and reference is None:
        yield Mistake(("benchmark", "max_ratio"), "`max_ratio` needs a `reference` to be timed against", at_key=True)
    if timing and (seconds := (timing.seconds or 0) * len(timing.shapes or [{}])) >= case.timeout:
        message = f"the benchmark would take {seconds:g} s, and the case's `timeout` is {case.timeout:g}; raise that"
        yield Mistake(("benchmark", "seconds"), message)
    if timing and timing.shapes and timing.max_ratio and reference and "preprocess" in reference.model_fields_set:
        message = "`shapes` can't reach a reference with its own `preprocess`; use `feed`, or a case for each shape"
        yield Mistake(("benchmark", "shapes"), message, at_key=True)
    if case.rename and len(set(case.rename.values())) < len(case.rename):
        yield Mistake(("rename",), "two outputs are renamed to one name")


def _find_unmeasurable_keys(case: Case, sides: Sides) -> Iterator[Mistake]:
    if case.benchmark and sides.model and sides.model.runtime and not sides.mistakes:
        stated = case.benchmark.model_dump(exclude_defaults=True)
        for key, why in RUNTIMES[sides.model.runtime].explain_unmeasurable(sides.model.options).items():
            if key in stated:
                yield Mistake(("benchmark", key), why, at_key=True)


def _find_unworkable_checks(case: Case) -> Iterator[Mistake]:
    given = {key for key in ("expected", "reference", "labels") if getattr(case, key) is not None}
    if case.dataset:
        given.update(case.dataset.states(), case.dataset.may_hold)
    if case.generate and case.reference and case.actual is None:
        given.add(LED_ANSWERS)
    if case.compare is None and not given and case.benchmark is None:
        advice = "`expected`, `reference`, `labels`, a `benchmark`, or a check that stands alone, such as `range`"
        yield Mistake((), f"this case could never fail: give it {advice}")
    for i, check in enumerate(case.compare or ()):
        if user_code.is_code(check.mode):
            continue
        if need := check.find_unmet_need(given):
            yield Mistake(("compare", i), need)
        if check.left_out.mask and case.inputs is None and case.dataset is None and case.preprocess is None:
            yield Mistake(("compare", i, "mask"), "`mask` names an input, and the case has no `inputs` or `dataset`")


def _find_idle_keys(case: Case) -> Iterator[Mistake]:
    if case.actual is None:
        return
    if case.reference is None:
        idle = [key for key in ("runtime", "threads", "options", "environment") if getattr(case, key) is not None]
        idle += ["device"] if case.device != "cpu" else []
        has_a_mask = any("mask" in (check.model_extra or ()) for check in case.compare or ())
        reads_inputs = case.pool or case.postprocess or has_a_mask
        idle += [key for key in ("inputs", "preprocess") if getattr(case, key) is not None and not reads_inputs]
        for key in idle:
            yield Mistake((key,), f"`{key}` has no effect: the outputs are stored as `actual`, and nothing runs", True)
    for key in ("feed", "state"):
        if getattr(case, key) is not None:
            yield Mistake((key,), f"`{key}` has no effect beside `actual`; a reference states its own", True)


def _find_generate_mistakes(case: Case, sides: Sides) -> Iterator[Mistake]:
    needs_tokens = not sides.take_only_text
    if needs_tokens and getattr(case.dataset, "chat", None) and getattr(case.dataset, "tokenizer", "") is None:
        yield Mistake(("dataset", "chat"), "`chat` needs `tokenizer`, which has the chat template", at_key=True)
    if case.generate is None:
        for key in _TOKEN_GATES:
            if getattr(case.benchmark, key, None):
                yield Mistake(("benchmark", key), f"`{key}` needs `generate`", at_key=True)
        if sides.differing == ["kv_cache"]:
            message = "`kv_cache` has no effect without `generate`, so the model would be compared with itself"
            yield Mistake(("reference", "kv_cache"), message, at_key=True)
        return
    if case.inputs is None and case.dataset is None and case.preprocess is None:
        yield Mistake(("generate",), "`generate` needs prompts: a `dataset`, or `inputs` with `input_ids`", at_key=True)
    if case.benchmark and case.benchmark.max_tpot_ms and case.generate.max_new_tokens == 1:
        yield Mistake(("benchmark", "max_tpot_ms"), "`max_tpot_ms` needs answers of two tokens or more", at_key=True)
    if needs_tokens and getattr(case.dataset, "tokenizer", "") is None and case.preprocess is None:
        yield Mistake(("dataset",), "`generate` needs the prompts as tokens: give the dataset a `tokenizer`", True)
    if case.reference and case.reference.pool:
        yield Mistake(("reference", "pool"), "an answer that is generated has nothing to `pool`", at_key=True)
    if sides.has_state:
        route = ("state",) if case.state else ("reference", "state")
        yield Mistake(route, "`generate` keeps the cache itself, and starts each answer fresh; remove `state`", True)


def _find_idle_generate_keys(case: Case, sides: Sides) -> Iterator[Mistake]:
    if case.generate and case.reference and case.reference.kv_cache is not None and sides.differing == []:
        message = "`kv_cache` is the same on both sides, so the model is compared with itself"
        yield Mistake(("reference", "kv_cache"), message, at_key=True)
    if case.generate and case.actual is not None and case.reference is None:
        yield Mistake(("generate",), "`generate` has no effect: the outputs are stored as `actual`", at_key=True)
    if case.generate is None:
        for route, side in (((), case), (("reference",), case.reference)):
            if side and side.kv_cache is not None:
                yield Mistake((*route, "kv_cache"), "`kv_cache` has no effect without `generate`", at_key=True)
