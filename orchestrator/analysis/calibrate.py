"""Which tolerance? Measures how far honest runs differ, and proposes checks with a margin over that."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

from orchestrator.analysis.audit import Audit
from orchestrator.analysis.spread import FAR_OUTSIDE, MARGIN, Spread, honest_bound, lossy_check
from orchestrator.comparators.base import COMPARATORS
from orchestrator.errors import CaseError, DataError, describe
from orchestrator.execution.job import Job
from orchestrator.execution.judge import Judge
from orchestrator.execution.pairing import as_readers, pair
from orchestrator.execution.side import Side
from orchestrator.execution.steps import Execution
from orchestrator.runtimes.base import RUNTIMES, suffix_of, usable_cores
from orchestrator.suite.case import Case, CheckSpec
from orchestrator.suite.sides import SideSpec
from orchestrator.wording import matches_glob, one_line

HANDLER = f"{__name__}:calibrate_case"
_SEEDS = 32
_FEWEST_SEEDS, _SECONDS_FOR_SEEDS = 4, 20
_SMALL_MODEL_BYTES = 8 * 2**20
_HONEST_AT_MOST = 0.05  # Relative error.
_POINTS_SPARED = 1  # Of accuracy.


class _Spreads(dict[str, Spread]):
    """By output, each within the region that the case compares."""

    def __init__(self, case: Case) -> None:
        self._specs = [spec for spec in case.compare or () if not _is_kept(spec)]

    def __missing__(self, name: str) -> Spread:
        region = next((spec.region for spec in self._specs if matches_glob(name, spec.output or "*")), None)
        return self.setdefault(name, Spread(region))


def _is_kept(spec: CheckSpec) -> bool:
    """Checks that ask something else than how close two tensors are stay in the proposal as they are."""
    kind = COMPARATORS[spec.mode]
    return kind.accepts_labels or not kind.needs_expected


def calibrate_case(job: Job) -> dict[str, Any]:
    execution = Execution(job)
    base = execution.reference or execution.model
    if base is None:
        raise DataError("it runs no model, so there is no variation to measure")
    honest, own = _Spreads(job.case), _Spreads(job.case)
    seeds, started = 0, time.monotonic()
    while seeds < (_SEEDS if _is_random(job.case) else 1):
        if seeds >= _FEWEST_SEEDS and time.monotonic() - started > _SECONDS_FOR_SEEDS:
            break
        for feed in execution.feeds(seed_shift=seeds):
            if execution.reference or not seeds:  # Stored outputs belong to the stated seed alone.
                step = execution.step(feed)
                for name, value in step.actual.items():
                    own[name].add(value, (step.expected or step.actual).get(name, value))
        seeds += 1
    tried, left_out = [], {}
    for label, spec in _honest_variants(base):
        try:  # One at a time, so that memory holds three models at most.
            found = _spread_of(execution, base, Side(job, spec, "variant", keep=False), seeds)
        except Exception as error:
            left_out[label] = one_line(str(error) if isinstance(error, CaseError) else describe(error))
            continue
        if any(each.relative > _HONEST_AT_MOST for each in found.values()):
            left_out[label] = "it disagrees by far more than rounding, so it may have a fault of its own"
            continue
        tried.append(label)
        for name, spread in found.items():
            if spread.max_abs_error >= honest[name].max_abs_error:
                honest[name] = spread
    return {**_proposal(execution, own, honest), "variants": tried, "left_out": left_out, "seeds": seeds}


def _is_random(case: Case) -> bool:
    inputs = getattr(case.dataset, "inputs", case.inputs)
    return case.actual is None and isinstance(inputs, dict) and any(spec.random for spec in inputs.values())


def _honest_variants(base: Side) -> Iterator[tuple[str, SideSpec]]:
    """The same model, run in every other way at hand."""
    own, model = base.loaded.used.runtime, base.runtime.request.model
    spec = dataclasses.replace(base.spec, model=model or None, runtime=own)
    threads = 1 if (base.runtime.request.threads or usable_cores()) > 1 else 2
    yield f"{own}, threads: {threads}", dataclasses.replace(spec, threads=threads)
    for name in RUNTIMES.names():
        kind = RUNTIMES[name]
        shares_format = suffix_of(model) in kind.suffixes + (kind.also_loads or ()) and suffix_of(model) != ".py"
        if name != own and not (shares_format and kind.is_installed()):
            continue
        if name != own and kind.is_slow and base.loaded.file_bytes > _SMALL_MODEL_BYTES:
            continue
        start = spec if name == own else dataclasses.replace(spec, runtime=name, device="cpu", options={})
        for options in (*([] if name == own else [{}]), *kind.honest_options):
            label = ", ".join([name, *(f"{key}: {value}" for key, value in options.items())])
            yield label, dataclasses.replace(start, options=start.options | options)


def _spread_of(execution: Execution, base: Side, variant: Side, seeds: int) -> dict[str, Spread]:
    spreads = _Spreads(execution.case)
    for seed in range(seeds):
        for feed in execution.feeds(seed_shift=seed):
            step = pair(feed, variant.run(feed), as_readers(base.run(feed, remember=True)), None)
            for name, value in (step.expected or {}).items():
                spreads[name].add(step.actual[name], value)
    return spreads


def _proposal(execution: Execution, own: dict[str, Spread], honest: dict[str, Spread]) -> dict[str, Any]:
    first = next(execution.steps())
    if first.expected is None:
        return _accuracy_proposal(execution)
    compare, lossy, outputs, verdict = [], [], {}, "ok"
    for name in first.expected:
        spread = honest.get(name) or honest[first.aliases.get(name, name)]
        spread.dtype, spread.peak, spread.typical = own[name].dtype, max(spread.peak, own[name].peak), own[name].typical
        bound = honest_bound(spread)
        is_far = own[name].incomparable or own[name].max_abs_error > FAR_OUTSIDE * bound
        if is_far:
            verdict = "wrong_or_lossy"
        else:  # The model is one more honest run.
            bound = max(bound, honest_bound(own[name]))
        target: dict[str, Any] = {"output": name} if len(first.expected) > 1 else {}
        target |= {"region": own[name].region} if own[name].region else {}
        target |= {"nonfinite": "match_all"} if execution.case.allows_nan else {}
        if getattr(first.actual[name], "dtype", None) != getattr(first.expected[name], "dtype", None):
            target |= {"check_dtype": False}
        check = {"mode": "tolerance", "atol": bound} if bound else {"mode": "exact"}
        compare.append(check | target)
        if is_far and (alternative := lossy_check(own[name])):
            lossy.append(alternative | {key: value for key, value in target.items() if key in ("output", "region")})
        outputs[name] = {"honest_max_abs_error": spread.max_abs_error, "model_max_abs_error": own[name].max_abs_error}
    compare += [spec.model_dump(exclude_unset=True) for spec in execution.case.compare or () if _is_kept(spec)]
    proposal = {
        "compare": compare,
        "verdict": verdict,
        "margin": MARGIN,
        "outputs": outputs,
        "if_lossy_on_purpose": lossy,
    }
    return proposal | _audited(execution, compare, on_expected=verdict != "ok")


def _accuracy_proposal(execution: Execution) -> dict[str, Any]:
    """With labels alone, the checks stay as they are, and each bar goes a little below what is reached now."""
    specs = [spec for spec in execution.case.compare or [CheckSpec(mode="top_k")] if spec.mode == "top_k"]
    if not specs or next(execution.feeds()).labels is None:
        raise DataError("it has no `reference`, `expected` or labels, so there is no bound to propose")
    judges = [Judge([spec]) for spec in specs]
    for step in execution.steps():
        for judge in judges:
            judge.update(step)
    compare = []
    for spec, judge in zip(specs, judges, strict=True):
        reached = min(check.metrics.get("lower_bound", check.metrics.get("accuracy", 0)) for check in judge.results())
        compare.append(
            spec.model_dump(exclude_unset=True) | {"min_accuracy": max(int(100 * reached) - _POINTS_SPARED, 0) / 100}
        )
    return {"compare": compare, "verdict": "ok", "points_spared": _POINTS_SPARED} | _audited(execution, compare)


def _audited(execution: Execution, compare: list[dict[str, Any]], *, on_expected: bool = False) -> dict[str, Any]:
    """What the proposal still catches. Of a model that it rejects, that is tried on the reference's outputs."""
    audit = Audit([CheckSpec.model_validate(check) for check in compare])
    for step in execution.steps():
        audit.update(dataclasses.replace(step, actual=dict(step.expected or {})) if on_expected else step)
    if failed := [check for check in audit.honest.results() if not check.passed and not on_expected]:
        raise DataError(f"no tolerance would make it pass: {failed[0].title}: {failed[0].message}")
    findings = audit.findings()
    return {"caught": findings["caught"], "missed": findings["missed"]}
