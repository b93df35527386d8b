"""Measures a case's latency. A local model is timed on the first batch."""

import functools
import itertools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array, Values
from orchestrator.common.notices import Code, Notice, note
from orchestrator.datasets.batches import count_rows
from orchestrator.execution.answering.answerer import Answerer, Phases, Timer
from orchestrator.execution.batches.side_batch import CaseBatch, SideBatch
from orchestrator.execution.benchmark import gates
from orchestrator.execution.benchmark.figures import (
    Measurement,
    bin_latencies,
    doubt_unequal_timing,
    find_median_interval,
    sum_up,
    sum_up_pairs,
    time_until_decided,
)
from orchestrator.execution.benchmark.under_load import judge_timed_outputs
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.on_host import timing
from orchestrator.execution.on_host.timing import TimedOutputs
from orchestrator.plan.keys import BenchmarkSpec
from orchestrator.records.results import Benchmark, Check, LatencyGroup, LayerTime
from orchestrator.reports import benchmark_app
from orchestrator.system import machine, memory

_FEWEST_PROFILED_RUNS, _MOST_PROFILED_RUNS = 10, 50
_SLOWEST_LAYERS = 15


def run_benchmark(run: CaseRun, spec: BenchmarkSpec) -> Measurement:
    assert run.model is not None
    if caller := run.model.build_caller():
        from orchestrator.execution.benchmark.served.measuring import ServedBenchmark

        return ServedBenchmark(run, spec, caller).measure()
    batches = run.read_batches()
    first = next(batches)
    figures, checks = _time_first_batch(run, spec, first)
    run.reset()
    return Measurement(figures, map(run.run_batch, itertools.chain([first], batches)), lambda: checks)


def _time_first_batch(run: CaseRun, spec: BenchmarkSpec, batch: CaseBatch) -> tuple[Benchmark, list[Check]]:
    job, answerer = run.job, run.model
    assert answerer is not None
    model, timer, own = answerer.side, answerer.build_timer(), batch.for_model
    batches = [timer.reshape(own, model.feed.to_data_shapes(shapes, own.inputs)) for shapes in spec.shapes or [{}]]
    first_ms, overwrites = timer.time_first_call(batches[0])
    measured = [_time_group(run, timer, spec, batch._replace(for_model=x), restore=overwrites) for x in batches]
    groups = [each.group for each in measured]
    latencies = np.concatenate([each.latencies for each in measured])
    phases = [part for each in measured for part in each.phases]
    duration = sum(group.duration_ms for group in groups)
    samples = sum(group.throughput * group.duration_ms / 1000 for group in groups)
    for each in measured if len(measured) > 1 else ():
        each.group.distribution = bin_latencies(each.latencies)
    figures = Benchmark(
        **_sum_up(timer, spec.percentile, latencies, phases, duration, samples),
        **gates.find_worst_ratio(groups).model_dump(include={"ratio", "ratio_low", "ratio_high"}),
        load_ms=model.loaded.load_ms,
        first_inference_ms=first_ms,
        percentile=spec.percentile,
        requests=spec.requests,
        peak_rss_mb=None if model.plan.server else model.host.call(memory.read_peak_with_children) / 2**20,
        overhead_us=model.host.call(timing.measure_overhead_us),
        growth_mb=sum(group.growth_mb or 0 for group in groups) if spec.max_growth else None,
        groups=groups,
        cpu=model.host.call(machine.describe_cpu),
        distribution=bin_latencies(latencies),
    )
    runs = _profile(answerer, batches[0], groups[0].iterations) if spec.counters else []
    executed = [layer for layer in benchmark_app.average_layers(runs) if layer.status == "EXECUTED"]
    figures.slowest_layers = sorted(executed, key=lambda layer: -layer.real_ms)[:_SLOWEST_LAYERS]
    if job.task.artefacts:
        job.enter("writing the benchmark's reports", "run")
        settings = spec.model_dump(exclude_none=True, exclude={"shapes"})
        # As in benchmark_app, the batch size is that of an axis which is known to count samples, or else 1.
        counts_samples = run.plan.dataset or len(next(iter(groups[0].shapes.values()), [])) == 4
        size = batches[0].rows if counts_samples else 1
        benchmark_app.write(Path(job.task.artefacts), figures, model.loaded.used, settings, runs, size)
    for number, shaped in enumerate(batches if spec.shapes else (), 1):  # The checks see only the case's own batches.
        job.look_for_nan(_infer_untimed(answerer, shaped), "shapes", is_reference=False, group=number)
    wrong = []
    for timed_batch, each in zip(batches, measured, strict=True):
        if each.outputs:
            untimed = None if timer.has_one_path else functools.partial(_infer_untimed, answerer, timed_batch)
            wrong += judge_timed_outputs(run, None if spec.shapes else batch, each.outputs, untimed)
    if spec.max_ratio and run.reference:
        job.findings.notice(*doubt_unequal_timing(model, run.reference.side))
    if spec.max_growth and not model.loaded.kind.knows_devices:
        job.findings.notice(note("`growth_mb` covers the command's own processes, and no board that they reach"))
    job.findings.notice(*gates.list_notes(spec, groups))
    return figures, [*wrong, *gates.check_gates(spec, figures)]


class _Timings(NamedTuple):
    group: LatencyGroup
    latencies: Array
    phases: list[Phases]
    outputs: list[Values]  # With several `requests`, as `TimedOutputs` keeps them.


def _infer_untimed(model: Answerer, batch: SideBatch) -> Values:
    """Make one call from a fresh state, as the case itself does."""
    model.reset()
    return model.side.call(model.build_inputs(batch), batch, may_remember=False)


def _time_group(run: CaseRun, timer: Timer, spec: BenchmarkSpec, whole: CaseBatch, *, restore: bool) -> _Timings:
    assert run.model is not None
    run.reset()
    model, batch = run.model.side, whole.for_model
    inputs = run.model.build_inputs(batch)
    calls = [timer.bind(batch, restore=restore) for _ in range(spec.requests)]
    length = timing.Length(spec.iterations or timer.default_iterations, spec.seconds)
    ratio: dict[str, float] = {}
    watch = None
    if spec.max_ratio and run.reference:
        own: timing.Measure = calls[0]
        their_timer, groups = run.reference.build_timer(), run.intake.prepare_groups(whole)
        others: list[timing.Measure] = [their_timer.bind(group, restore=restore) for group in groups]
        if model.host is not run.reference.side.host:  # Each then sleeps through the other's turn.
            own = model.host.hold(timing.add_warm_up, own)
            others = [run.reference.side.host.hold(timing.add_warm_up, each) for each in others]
        # A reference with its own `batch` takes several calls for the samples of one.
        pairs = time_until_decided(own, lambda: sum(call() for call in others), spec.warmup, length, spec.max_ratio)
        timed, ratio = timing.Timed(pairs[0], float(pairs[0].sum())), sum_up_pairs(*pairs)
    if not ratio or spec.requests > 1 or spec.max_growth:  # In pairs, the reference's leak would count too.
        watch = model.host.hold(TimedOutputs, model.runtime, calls, spec.warmup) if spec.requests > 1 else None
        timer.take_phases(calls, 0)
        timed = model.host.call(timing.time_calls, calls, spec.warmup, length, bool(spec.max_growth))
    supplied = model.feed.find_supplied(batch.inputs)
    shapes = {name: list(x.shape) for name, x in inputs.items() if isinstance(x, np.ndarray) and name not in supplied}
    fed = {name: batch.inputs[name] for name in model.feed.map_sources(batch.inputs).values() if name in batch.inputs}
    phases = timer.take_phases(calls, spec.warmup)
    outputs = model.host.call(TimedOutputs.finish, watch) if watch else []
    samples = count_rows(fed) * len(timed.latencies)
    figures = _sum_up(timer, spec.percentile, timed.latencies, phases, timed.duration_ms, samples)
    interval_ms = find_median_interval(timed.latencies)
    group = LatencyGroup(**figures, **ratio, growth_mb=timed.growth_mb, shapes=shapes, median_interval_ms=interval_ms)
    return _Timings(group, timed.latencies, phases, outputs)


def _sum_up(
    timer: Timer, percentile: float, latencies: Array, phases: list[Phases], duration_ms: float, samples: float
) -> dict[str, Any]:
    figures = sum_up(percentile, latencies, duration_ms, samples)
    return figures | timer.sum_up_phases(phases, figures["throughput"], percentile)


def _profile(model: Answerer, batch: SideBatch, iterations: int) -> list[list[LayerTime]]:
    """Make a pass of its own, so that profiling doesn't colour the latency."""
    model.reset()
    job, inputs, name = model.side.job, model.build_inputs(batch), model.side.loaded.used.runtime
    job.enter("profiling layers", "run")
    count = min(max(iterations, _FEWEST_PROFILED_RUNS), _MOST_PROFILED_RUNS)
    runs = model.side.host.call(timing.profile, model.side.runtime, inputs, count) or []
    if not any(runs):
        job.findings.notice(Notice(f"runtime {name} has no per-layer counters", Code.NO_COUNTERS))
        return []
    if all(layer.cpu_ms is None for layer in runs[0]):
        job.findings.notice(note(f"runtime {name} reports no CPU time, so the counters leave it empty"))
    return [[LayerTime.model_validate(layer, from_attributes=True) for layer in layers] for layers in runs]
