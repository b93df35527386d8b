"""Write a benchmark's figures in the formats of OpenVINO's `benchmark_app`, so that scripts for those work."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from orchestrator.common.masking import mask_stated
from orchestrator.common.wording import to_spreadsheet_text
from orchestrator.records.results import Benchmark, LatencyGroup, LayerTime, SideRecord

Runs = Sequence[Sequence[LayerTime]]
_COUNTER_COLUMNS = ("layerName", "execStatus", "layerType", "execType", "realTime (ms)", "cpuTime (ms)")


def write(
    folder: Path, figures: Benchmark, used: SideRecord, settings: dict[str, Any], runs: Runs, batch_size: int
) -> None:
    files = _render_summary(figures, used, settings, batch_size)
    if runs:
        files |= _render_counters(settings["counters"], runs)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8", errors="backslashreplace")


def average_layers(runs: Runs) -> list[LayerTime]:
    """Return each layer's time in a mean run. A layer in a loop comes up many times in each."""
    seen: dict[tuple[str, str], list[LayerTime]] = defaultdict(list)
    for layer in (layer for run in runs for layer in run):
        seen[layer.name, layer.node_type].append(layer)
    means = []
    for layers in seen.values():
        real, cpu = _sum_times(layers)
        means.append(layers[-1].model_copy(update={"real_ms": real / len(runs), "cpu_ms": cpu and cpu / len(runs)}))
    return means


def _sum_times(layers: Sequence[LayerTime]) -> tuple[float, float | None]:
    cpu = [layer.cpu_ms for layer in layers if layer.cpu_ms is not None]
    return sum(layer.real_ms for layer in layers), sum(cpu) if cpu else None


def _format_field(value: object) -> str:
    """Write one field. Scripts split lines on `;`, so text loses its own rather than being quoted."""
    if isinstance(value, str):
        return to_spreadsheet_text(" ".join(value.replace(";", ",").replace('"', "'").split()))
    return "" if value is None else f"{value:.6f}" if isinstance(value, float) else str(value)


def _format_rows(rows: Iterable[Iterable[object]]) -> str:
    return "".join("".join(f"{_format_field(value)};" for value in row) + "\n" for row in rows)


def _format_shapes(group: LatencyGroup) -> str:
    return " ".join(f"{name}: [{','.join(map(str, shape))}]" for name, shape in group.shapes.items())


def _render_summary(figures: Benchmark, used: SideRecord, settings: dict[str, Any], batch_size: int) -> dict[str, str]:
    options = {"m": used.model or "", "d": used.device, **settings}
    # (name in the CSV, key in the JSON, value)
    setup: list[tuple[str, str, Any]] = [
        ("topology", "topology", Path(used.model or "").stem),
        ("runtime", "runtime", f"{used.runtime} {used.version or ''}".strip()),
        ("target device", "target_device", used.device.upper()),
        ("API", "api", "async" if figures.requests > 1 else "sync"),
        ("precision", "precision", used.precision or "UNSPECIFIED"),
        ("batch size", "batch_size", batch_size),
        ("number of iterations", "iterations_num", figures.iterations),
        ("number of parallel infer requests", "nireq", figures.requests),
        ("duration (ms)", "duration", round(1000 * settings.get("seconds", 0))),
    ]
    boundary = int(figures.percentile) if figures.percentile.is_integer() else figures.percentile
    # benchmark_app puts the chosen percentile where it says median.
    label = "latency (ms)" if boundary == 50 else f"latency ({boundary} percentile) (ms)"
    measured: list[tuple[str, str, Any]] = [
        ("compile model time (ms)", "load_model_time", figures.load_ms),
        ("first inference time (ms)", "first_inference_time", figures.first_inference_ms),
        ("total execution time (ms)", "execution_time", figures.duration_ms),
        ("total number of iterations", "iterations_num", figures.iterations),
        (label, "latency_median", figures.percentile_ms),
        # Its Python tool writes the line above, and its C++ tool this one.
        ("Median latency (ms)", "latency_median", figures.percentile_ms),
        ("Percentile boundary", "percentile_boundary", boundary),
        ("Average latency (ms)", "latency_avg", figures.mean_ms),
        ("Min latency (ms)", "latency_min", figures.min_ms),
        ("Max latency (ms)", "latency_max", figures.max_ms),
        ("throughput", "throughput", figures.throughput),
    ]
    groups = [
        (_format_shapes(each), each.percentile_ms, each.mean_ms, each.min_ms, each.max_ms) for each in figures.groups
    ]
    sections: dict[str, Iterable[Iterable[object]]] = {
        "Command line parameters": options.items(),
        "Configuration setup": [(name, value) for name, _, value in setup],
        "Execution results": [(name, value) for name, _, value in measured],
        "Group Latencies": [("Data shape", "Median", "Average", "Min", "Max"), *groups],
    }
    group_keys = ("data_shape", "latency_median", "latency_average", "latency_min", "latency_max")
    report = {
        "cmd_options": options,
        "configuration_setup": {key: value for _, key, value in setup},
        "execution_results": {key: value for _, key, value in measured}
        | {"group_latencies": [dict(zip(group_keys, group, strict=True)) for group in groups]},
    }
    return {
        "benchmark_report.csv": "".join(_format_rows([[title], *rows, []]) for title, rows in sections.items()),
        "benchmark_report.json": json.dumps(mask_stated(report), indent=2),
    }


def _render_counters(kind: str, runs: Runs) -> dict[str, str]:
    tables = [average_layers(runs)] if kind == "average" else runs
    text, performances = "", []
    for layers in tables:
        rows = [(each.name, each.status, each.node_type, each.exec_type, each.real_ms, each.cpu_ms) for each in layers]
        real, cpu = _sum_times(layers)
        text += _format_rows([_COUNTER_COLUMNS, *rows, ("Total", "", "", "", real, cpu), ()])
        keys = ("name", "status", "node_type", "exec_type", "real_time", "cpu_time")
        nodes = [dict(zip(keys, row, strict=True)) for row in rows]
        performances.append({"nodes": nodes, "total_real_time": real, "total_cpu_time": cpu})
    content = {"avg_performance": performances[0]} if kind == "average" else {"detailed_performance": performances}
    stem = f"benchmark_{kind}_counters_report"
    return {f"{stem}.csv": text, f"{stem}.json": json.dumps(mask_stated({"report_type": kind, **content}), indent=1)}
