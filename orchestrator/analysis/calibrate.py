"""`calibrate` measures how far honest runs differ, and proposes checks with a margin over that."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator
from typing import Any

from orchestrator.analysis.audit import audit_checks
from orchestrator.analysis.bars import POINTS_SPARED, Bars, propose_bars, stand_in_for_model
from orchestrator.analysis.spread import (
    FAR_OUTSIDE,
    MARGIN,
    Spread,
    compute_honest_bound,
    propose_coarse_check,
    propose_lossy_check,
)
from orchestrator.checks.base import Comparator
from orchestrator.common import dtypes
from orchestrator.common.errors import CaseError, DataError, describe
from orchestrator.common.wording import to_one_line
from orchestrator.execution.answering.answerer import Answerer
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.modes import has_a_metric, is_a_metric, load_mode
from orchestrator.execution.job import Job
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.execution.sides.side import Side
from orchestrator.execution.work import Work
from orchestrator.plan.keys import CheckSpec
from orchestrator.plan.plans import Plan, SidePlan
from orchestrator.records.analyses import Calibrated, OutputErrors
from orchestrator.runtimes.registry import RUNTIMES
from orchestrator.specs.models import name_local_files
from orchestrator.system.machine import count_usable_cores

_SEEDS = 32
_FEWEST_SEEDS, _SECONDS_FOR_SEEDS = 4, 20
_SMALL_MODEL_BYTES = 8 * 2**20
_HONEST_AT_MOST = 0.05  # This is a relative error.


class _Spreads(dict[str, Spread]):
    """Each output has a spread, within the region that the case compares."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __missing__(self, name: str) -> Spread:
        region = next((spec.region for spec in self._plan.find_checks(name) if not _is_kept(spec)), None)
        return self.setdefault(name, Spread(region))


def _is_kept(spec: CheckSpec) -> bool:
    """Checks that ask something else than how close two tensors are stay in the proposal as they are."""
    kind = load_mode(spec)
    return kind.accepts_labels or not kind.needs_expected or not issubclass(kind, Comparator)


@dataclasses.dataclass
class CalibrateCase(Work[Calibrated]):
    def perform(self, job: Job) -> Calibrated:
        if job.plan.sweep:
            why = "a limit from one input wouldn't hold for a whole sweep; mode `rounding` needs none"
            return Calibrated(id=job.task.id, skipped=why)
        run = CaseRun(job)
        if has_a_metric(job.plan) and all(map(_is_kept, job.plan.compare or ())):
            return _propose_only_bars(run)
        if job.plan.generate and not all(side.gives_logits for side in job.plan.sides):
            why = "a server gives no logits to measure; set `max_gap` from the gaps that the case's page shows"
            return Calibrated(id=job.task.id, skipped=why)
        base = run.reference or run.model
        if base is None:
            raise DataError("it runs no model, so there is no variation to measure")
        own, seeds = _measure_model(run)
        honest, tried, left_out = _Spreads(job.plan), [], {}
        for label, spec in [*_list_honest_variants(base.side), *_list_other_floats(run, own)]:
            try:  # They are open one at a time, so that memory holds three models at most.
                variant = base.open_variant(spec)
                with contextlib.closing(variant.side):
                    found = _measure_variant(run, base, variant, seeds)
                del variant
            except Exception as error:
                left_out[label] = to_one_line(str(error) if isinstance(error, CaseError) else describe(error))
                continue
            if any(each.relative > _HONEST_AT_MOST for each in found.values()):
                left_out[label] = "it disagrees by far more than rounding, so it may have a fault of its own"
                continue
            tried.append(label)
            for name, spread in found.items():
                if spread.max_abs_error >= honest[name].max_abs_error:
                    honest[name] = spread
        proposal = _propose_tolerances(run, own, honest)
        proposal.variants, proposal.left_out, proposal.seeds = tried, left_out, seeds
        return proposal


def _measure_model(run: CaseRun) -> tuple[dict[str, Spread], int]:
    """Measure the model against what is expected, on as many seeds as there is time for. Return their number too."""
    spreads, started = _Spreads(run.plan), time.monotonic()
    most_seeds = _SEEDS if _is_random(run.plan) else 1
    for seed in range(most_seeds):
        if seed >= _FEWEST_SEEDS and time.monotonic() - started > _SECONDS_FOR_SEEDS:
            return spreads, seed
        run.reset()
        for batch in run.read_batches(seed_shift=seed):
            if run.reference or not seed:  # Stored outputs belong to the stated seed alone.
                pairing = run.run_batch(batch)
                for name, value in pairing.actual.items():
                    expected = (pairing.expected or pairing.actual).get(name, value)
                    spreads[name].add(value, expected, pairing.find_judged(name, run.plan))
    return spreads, most_seeds


def _is_random(plan: Plan) -> bool:
    inputs = getattr(plan.dataset, "inputs", plan.inputs)
    return plan.actual is None and isinstance(inputs, dict) and any(spec.random for spec in inputs.values())


def _list_honest_variants(base: Side) -> Iterator[tuple[str, SidePlan]]:
    """Yield every other way at hand to run the same model, each with a label."""
    own, model = base.loaded.runtime_name, name_local_files(base.loaded.files)
    spec = base.plan.model_copy(update={"model": model if str(model) else None, "runtime": own})
    threads = 1 if (base.runtime.request.threads or count_usable_cores()) > 1 else 2
    yield f"{base.loaded.used.runtime}, threads: {threads}", spec.model_copy(update={"threads": threads})
    for name in RUNTIMES.names():
        kind = RUNTIMES[name]
        shares_format = model.suffix in kind.suffixes + (kind.also_loads or ()) and model.suffix != ".py"
        if name != own and not (shares_format and kind.is_installed() and (kind.takes_parts or not base.loaded.parts)):
            continue
        if name != own and kind.is_slow and base.loaded.file_bytes > _SMALL_MODEL_BYTES:
            continue
        here: dict[str, Any] = {"runtime": name, "device": "cpu", "options": {}, "environment": None}
        start = spec if name == own else spec.model_copy(update=here)
        for options in (*([] if name == own else [{}]), *kind.honest_options):
            label = ", ".join([name, *(f"{key}: {value}" for key, value in options.items())])
            yield label, start.model_copy(update={"options": start.options | options})


def _list_other_floats(run: CaseRun, own: dict[str, Spread]) -> Iterator[tuple[str, SidePlan]]:
    """Code has no other runtime to differ from. Its rounding shows in float64, and a narrower port's in that type."""
    if run.reference:
        side, coarsest = run.reference.side, {dtypes.name_of(x.dtype) for x in own.values() if x.dtype is not None}
        for name in (
            x for x in side.loaded.kind.other_floats if x in {"float64", *coarsest} - {side.runtime.precision}
        ):
            options = side.plan.options | {"dtype": name}
            yield f"{side.loaded.used.runtime}, dtype: {name}", side.plan.model_copy(update={"options": options})


def _measure_variant(run: CaseRun, base: Answerer, variant: Answerer, seeds: int) -> dict[str, Spread]:
    spreads = _Spreads(run.plan)
    base.side.remembers = True
    for seed in range(seeds):
        base.reset()
        variant.reset()
        for batch in run.read_batches(seed_shift=seed):
            pairing = run.run_variant(variant, base, batch)
            for name, value in (pairing.expected or {}).items():
                spreads[name].add(pairing.actual[name], value, pairing.find_judged(name, run.plan))
    return spreads


def _propose_tolerances(run: CaseRun, own: dict[str, Spread], honest: dict[str, Spread]) -> Calibrated:
    first = next(run.run_batches())
    if first.expected is None:
        return _propose_only_bars(run)
    proposal, outputs = Calibrated(id=run.job.task.id, verdict="ok", margin=MARGIN), {}
    for name in first.expected:
        spread = honest.get(name) or honest[first.aliases.get(name, name)]
        if name in first.as_typed:  # It is the output that rounds, however many digits were typed.
            own[name].dtype = getattr(first.actual[name], "dtype", own[name].dtype)
        spread.dtype, spread.peak, spread.typical = own[name].dtype, max(spread.peak, own[name].peak), own[name].typical
        bound = compute_honest_bound(spread)
        is_far = own[name].incomparable or own[name].max_abs_error > FAR_OUTSIDE * bound
        coarse = None if is_far else propose_coarse_check(own[name], spread)
        is_far |= coarse is not None
        if is_far:
            proposal.verdict = "wrong_or_lossy"
        else:  # The model is one more honest run.
            bound = max(bound, compute_honest_bound(own[name]))
        target: dict[str, Any] = {"output": name} if len(first.expected) > 1 else {}
        target |= {"region": own[name].region} if own[name].region else {}
        target |= first.find_shared_exclusions(name, run.plan)
        check = {"mode": "tolerance", "atol": bound} if bound else {"mode": "exact"}
        proposal.compare.append(check | target | _choose_leniencies(name, first, run.plan))
        proposal.compare += [coarse | target] if coarse else []
        if is_far and (alternative := propose_lossy_check(own[name])):
            proposal.if_lossy_on_purpose.append(alternative | target)
        own_error = math.inf if own[name].incomparable else own[name].max_abs_error
        outputs[name] = OutputErrors(honest_max_abs_error=spread.max_abs_error, model_max_abs_error=own_error)
    proposal.outputs = outputs
    kept = [spec for spec in run.plan.compare or () if _is_kept(spec)]
    _add_with_bars(proposal, run, kept, [spec for spec in kept if is_a_metric(spec)])
    return _add_audit(run, proposal)


def _choose_leniencies(name: str, first: Pairing, plan: Plan) -> dict[str, Any]:
    """Return what an elementwise check of this output must allow, whatever its bound."""
    options: dict[str, Any] = {"nonfinite": "match_all"} if plan.lets_nan_match(*first.get_names(name)) else {}
    own, other = (getattr(side[name], "dtype", None) for side in (first.actual, first.expected or {}))
    return options | {"check_dtype": False} if own != other and name not in first.as_typed else options


def _propose_only_bars(run: CaseRun) -> Calibrated:
    """With no tensors to compare, the checks stay as they are but for their bars."""
    first, stated = next(run.run_batches()), run.plan.compare or [CheckSpec(mode="top_k")]
    has_labels_alone = first.batch.samples.labels is not None and first.expected is None
    with_bars = [spec for spec in stated if is_a_metric(spec) or (spec.mode == "top_k" and has_labels_alone)]
    if not with_bars:
        raise DataError("it has no `reference`, `expected` or labels, so there is no bound to propose")
    proposal = Calibrated(id=run.job.task.id, verdict="ok")
    _add_with_bars(proposal, run, stated, with_bars)
    return _add_audit(run, proposal)


def _add_with_bars(proposal: Calibrated, run: CaseRun, specs: list[CheckSpec], with_bars: list[CheckSpec]) -> None:
    found = dict(zip(map(id, with_bars), propose_bars(run, with_bars), strict=True))
    for spec in specs:
        bars = found.get(id(spec)) or Bars(spec.model_dump(exclude_unset=True))
        proposal.compare.append(bars.proposed)
        if bars.if_lossy_on_purpose:
            proposal.verdict = "wrong_or_lossy"
            proposal.if_lossy_on_purpose.append(bars.if_lossy_on_purpose)
    proposal.points_spared = POINTS_SPARED if with_bars else None


def _add_audit(run: CaseRun, proposal: Calibrated) -> Calibrated:
    """Add what the proposal still catches. Of a model that it rejects, that is tried on the reference's outputs."""
    plan = dataclasses.replace(run.plan, compare=list(map(CheckSpec.model_validate, proposal.compare)))
    is_rejected = proposal.verdict != "ok"
    found, checks = audit_checks(run, plan, map(stand_in_for_model, run.run_batches()) if is_rejected else None)
    if failed := [check for check in checks if not check.passed and not is_rejected]:
        raise DataError(f"no tolerance would make it pass: {failed[0].title}: {failed[0].message}")
    proposal.caught, proposal.missed = found.caught, found.missed
    return proposal
