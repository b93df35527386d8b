"""Measures a case's latency, on its first batch."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.notices import Code, Notice, note
from orchestrator.datasets.base import DataBatch, rows_in
from orchestrator.execution.benchmark import gates, timed_shapes
from orchestrator.execution.benchmark.under_load import judge_timed_outputs
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.decoding import limits
from orchestrator.execution.decoding.loop import DecodingLoop
from orchestrator.execution.decoding.prompts import as_prompts
from orchestrator.execution.on_host import timed_calls, timing
from orchestrator.execution.on_host.timed_answers import TimedAnswer, token_figures
from orchestrator.execution.on_host.timed_outputs import TimedOutputs
from orchestrator.execution.sides.side import Side
from orchestrator.plan.keys import BenchmarkSpec
from orchestrator.records.findings import NanSighting
from orchestrator.records.results import Benchmark, Check, LatencyGroup, LayerTime
from orchestrator.reports import benchmark_app
from orchestrator.system import machine, memory

_DEFAULT_ITERATIONS, _DEFAULT_ANSWERS = 100, 20
_FEWEST_PAIRS = 6  # That have a 95% interval.
_MOST_PAIRS, _MOST_MS_BEFORE_DOUBLING = 800, 15_000
_PROFILED_RUNS = 10, 50  # At least, and at most.
_SLOWEST_LAYERS = 15
_DISTRIBUTION_BINS = 40


def run_benchmark(run: CaseRun, spec: BenchmarkSpec, batch: DataBatch) -> tuple[Benchmark, list[Check]]:
    job, model = run.job, run.model
    assert model is not None
    shaped = timed_shapes.prompts_reshaped if run.generating else timed_shapes.reshaped
    batches = [shaped(batch, model.feed.data_shapes(shapes, batch.inputs)) for shapes in spec.shapes or [{}]]
    first_ms, overwrites = _first_inference(model, batches[0])
    bind = functools.partial(_bind, restore=overwrites)

    measured = [_time_group(run, model, spec, each, bind) for each in batches]
    groups = [each.group for each in measured]
    latencies = np.concatenate([each.latencies for each in measured])
    duration = sum(group.duration_ms for group in groups)
    samples = sum(group.throughput * group.duration_ms / 1000 for group in groups)
    for each in measured if len(measured) > 1 else ():
        each.group.distribution = _distribution_of(each.latencies)
    figures = Benchmark(
        **_figures(run, latencies, [part for each in measured for part in each.answers], duration, samples),
        **gates.worst_ratio(groups).model_dump(include={"ratio", "ratio_low", "ratio_high"}),
        load_ms=model.loaded.load_ms,
        first_inference_ms=first_ms,
        percentile=spec.percentile,
        requests=spec.requests,
        peak_rss_mb=model.host.call(memory.read_peak_with_children) / 2**20,
        overhead_us=model.host.call(timing.overhead_us),
        growth_mb=sum(group.growth_mb or 0 for group in groups) if spec.max_growth else None,
        groups=groups,
        cpu=model.host.call(machine.describe_cpu),
        distribution=_distribution_of(latencies),
    )
    runs = _profile(model, batches[0], groups[0].iterations) if spec.counters else []
    executed = [layer for layer in benchmark_app.average_layers(runs) if layer.status == "EXECUTED"]
    figures.slowest_layers = sorted(executed, key=lambda layer: -layer.real_ms)[:_SLOWEST_LAYERS]
    if job.task.artefacts:
        job.enter("writing the benchmark's reports", "run")
        settings = spec.model_dump(exclude_none=True, exclude={"shapes"})
        benchmark_app.write(
            Path(job.task.artefacts),
            figures,
            model.loaded.used,
            settings,
            runs,
            _batch_size(run, groups[0], batches[0]),
        )
    if spec.shapes:
        _look_for_nan(model, batches)
    wrong = []
    for timed_batch, each in zip(batches, measured, strict=True):
        if each.outputs:
            untimed = functools.partial(_infer_untimed, model, timed_batch)
            wrong += judge_timed_outputs(run, None if spec.shapes else batch, each.outputs, untimed)
    if spec.max_ratio and run.reference and run.reference.runtime.times_overhead and not model.runtime.times_overhead:
        job.findings.notice(gates.UNEQUAL_TIMING)
    if spec.max_growth and not model.loaded.kind.knows_devices:
        job.findings.notice(note("`growth_mb` covers the command's own processes, and no board that they reach"))
    job.findings.notice(*gates.notes_on(spec, groups))
    return figures, [*wrong, *gates.check_gates(spec, figures)]


class _Measured(NamedTuple):
    group: LatencyGroup
    latencies: Array
    answers: list[tuple[float, float]]  # Under `generate`, the two parts of each latency.
    outputs: list[Values]  # With several `requests`, as `TimedOutputs` keeps them.


def _distribution_of(latencies: Array) -> list[int]:
    latencies = latencies.clip(min=1e-6)
    edges = np.geomspace(latencies.min(), latencies.max() * (1 + 1e-9), _DISTRIBUTION_BINS + 1)
    return list(np.histogram(latencies, edges)[0].tolist())


def _batch_size(run: CaseRun, group: LatencyGroup, batch: DataBatch) -> int:
    """As benchmark_app has it: the size of an axis that is known to count samples, else 1."""
    first_shape = next(iter(group.shapes.values()), [])
    return rows_in(batch.inputs) if run.plan.dataset or len(first_shape) == 4 else 1


def _first_inference(model: Side, batch: DataBatch) -> tuple[float, bool]:
    """Its milliseconds, and whether it wrote into its inputs."""
    if generate := model.job.plan.generate:
        answer = _bind(model, batch, restore=False)
        with limits.suspecting(model.language.limits, as_prompts(batch), generate.max_new_tokens - 1):
            return answer() / 1e6, False
    inputs = model.own_inputs(batch)
    model.job.enter("benchmarking", "run", "model")
    nanoseconds, overwrites = model.host.call(timed_calls.first_inference, model.runtime, inputs)
    if overwrites:
        model.job.findings.notice(note("the model overwrites its inputs, so its latency includes restoring them"))
    return nanoseconds / 1e6, overwrites


def _bind(side: Side, batch: DataBatch, *, restore: bool) -> timing.Call:
    """The call stays with the side's host, and is timed there."""
    if generate := side.job.plan.generate:
        (loop := DecodingLoop(side, generate.max_new_tokens)).take(batch)
        answer = loop.timed_answer()
        side.job.enter("benchmarking", "run", "model")
        return answer
    inputs = side.own_inputs(batch)
    side.job.enter("benchmarking", "run", "model")
    # Calls in flight together are judged, and so must each start as the case's first does.
    is_judged = side.runtime.request.requests > 1 and side.runtime.holds_declared_state()
    starts_fresh = is_judged or side.starts_each_call_fresh(batch)
    resets = starts_fresh and side.runtime.keeps_state is not False and side.runtime.can_reset
    return side.host.hold(timed_calls.bound, side.runtime, inputs, resets, restore)


def _in_turn(calls: list[timing.Measure]) -> timing.Measure:
    """A reference with its own `batch` takes several calls for the samples of one."""
    return lambda: sum(call() for call in calls)


def _take_seconds(model: Side, calls: list[timing.Call], warmup: int = 0) -> list[tuple[float, float]]:
    answers = cast("list[TimedAnswer]", calls if model.job.plan.generate else [])
    return [part for answer in answers for part in model.host.call(TimedAnswer.take_seconds, answer)[warmup:]]


def _inputs_of_a_call(model: Side, batch: DataBatch) -> Values:
    """Under `generate`, of the first."""
    return model.own_inputs(as_prompts(batch) if model.job.plan.generate else batch)


def _infer_untimed(model: Side, batch: DataBatch) -> Values:
    """Make one call from a fresh state, as the case itself does."""
    model.reset()
    inputs = _inputs_of_a_call(model, batch)
    model.enter("running", "run")
    return model.runtime.infer(inputs)


def _look_for_nan(model: Side, batches: list[DataBatch]) -> None:
    """The case's checks see only its own batches."""
    plan = model.job.plan
    for group, batch in enumerate(batches, 1):
        for name, value in _infer_untimed(model, batch).items():
            names = name, (plan.rename or {}).get(name, name)
            if dtypes.holds_nan(value) and not plan.leaves_unchecked(*names):
                model.job.findings.see_nan(NanSighting(name, "shapes", plan.lets_nan_match(*names), group))


def _time_group(
    run: CaseRun, model: Side, spec: BenchmarkSpec, batch: DataBatch, bind: Callable[[Side, DataBatch], timing.Call]
) -> _Measured:
    run.reset()
    inputs = _inputs_of_a_call(model, batch)
    calls = [bind(model, batch) for _ in range(spec.requests)]
    length = timing.Length(
        spec.iterations or (_DEFAULT_ANSWERS if run.plan.generate else _DEFAULT_ITERATIONS), spec.seconds
    )
    ratio: dict[str, float] = {}
    watch = None
    if spec.max_ratio and run.reference:
        own: timing.Measure = calls[0]
        others: list[timing.Measure] = [bind(run.reference, each) for each in run.intake.reference_batches(batch)]
        if model.host is not run.reference.host:  # Each then sleeps through the other's turn.
            own = model.host.hold(timing.warmed, own)
            others = [run.reference.host.hold(timing.warmed, each) for each in others]
        (latencies, theirs), interval = _time_ratio(own, _in_turn(others), spec, length)
        timed = timing.Timed(latencies, float(latencies.sum()))
        ratio = dict(zip(("ratio", "ratio_low", "ratio_high"), interval, strict=True))
        ratio["reference_median_ms"] = timing.nearest_rank(np.sort(theirs), 50)
    if not ratio or spec.requests > 1 or spec.max_growth:  # In pairs, the reference's leak would count too.
        watch = model.host.hold(TimedOutputs, model.runtime, calls, spec.warmup) if spec.requests > 1 else None
        _take_seconds(model, calls)
        timed = model.host.call(timing.time_calls, calls, spec.warmup, length, bool(spec.max_growth))
    supplied = model.feed.supplied(batch.inputs)
    shapes = {name: list(x.shape) for name, x in inputs.items() if isinstance(x, np.ndarray) and name not in supplied}
    fed = {
        source: batch.inputs[source] for source in model.feed.sources(batch.inputs).values() if source in batch.inputs
    }
    parts = _take_seconds(model, calls, spec.warmup)
    outputs = model.host.call(TimedOutputs.finish, watch) if watch else []
    figures = _figures(run, timed.latencies, parts, timed.duration_ms, rows_in(fed) * len(timed.latencies))
    _, low, high = timing.median_with_interval(timed.latencies)
    interval_ms = (low, high) if high < math.inf else None
    group = LatencyGroup(**figures, **ratio, growth_mb=timed.growth_mb, shapes=shapes, median_interval_ms=interval_ms)
    return _Measured(group, timed.latencies, parts, outputs)


def _time_ratio(
    own: timing.Measure, other: timing.Measure, spec: BenchmarkSpec, length: timing.Length
) -> tuple[Array, tuple[float, float, float]]:
    """The length is a minimum: pairs are doubled for as long as noise keeps the gate from deciding."""
    pairs = np.array(timing.time_pairs(own, other, spec.warmup, length))
    while True:
        _, low, high = interval = timing.median_with_interval(pairs[0] / np.maximum(pairs[1], 1e-6))
        count = pairs.shape[1]
        has_room = count < _FEWEST_PAIRS or (count < _MOST_PAIRS and pairs.sum() < _MOST_MS_BEFORE_DOUBLING)
        if not (has_room and low <= (spec.max_ratio or 0) < high):
            return pairs, interval
        more = _FEWEST_PAIRS - count if count < _FEWEST_PAIRS else min(count, _MOST_PAIRS - count)
        pairs = np.hstack([pairs, timing.time_pairs(own, other, 0, timing.Length(more))])


def _figures(
    run: CaseRun, latencies: Array, answers: list[tuple[float, float]], duration_ms: float, samples: float
) -> dict[str, Any]:
    assert run.plan.benchmark is not None
    ordered, percentile, generate = np.sort(latencies), run.plan.benchmark.percentile, run.plan.generate
    throughput = 1000 * samples / max(duration_ms, 1e-6)
    return {
        **(token_figures(answers, generate.max_new_tokens, throughput, percentile) if generate else {}),
        "iterations": len(ordered),
        "median_ms": timing.nearest_rank(ordered, 50),
        "percentile_ms": timing.nearest_rank(ordered, percentile),
        "mean_ms": float(ordered.mean()),
        "min_ms": float(ordered[0]),
        "max_ms": float(ordered[-1]),
        "throughput": throughput,
        "duration_ms": duration_ms,
    }


def _profile(model: Side, batch: DataBatch, iterations: int) -> list[list[LayerTime]]:
    """A pass of its own, so that profiling doesn't colour the latency."""
    model.reset()
    inputs, name = _inputs_of_a_call(model, batch), model.loaded.used.runtime
    model.job.enter("profiling layers", "run")
    runs = model.runtime.profile(inputs, min(max(iterations, _PROFILED_RUNS[0]), _PROFILED_RUNS[1])) or []
    if not any(runs):
        model.job.findings.notice(Notice(f"runtime {name} has no per-layer counters", Code.NO_COUNTERS))
        return []
    if all(layer.cpu_ms is None for layer in runs[0]):
        model.job.findings.notice(note(f"runtime {name} reports no CPU time, so the counters leave it empty"))
    return [[LayerTime.model_validate(layer, from_attributes=True) for layer in layers] for layers in runs]
