"""Nothing here depends on how fast the machine is: models sleep, and only lower bounds and order are asserted."""

import json
import time

import numpy as np
import pytest

from orchestrator.execution.benchmark import gates
from orchestrator.execution.on_host import timing
from orchestrator.plan.keys import BenchmarkSpec
from orchestrator.records.results import Benchmark, LatencyGroup

from models import SAMPLE, save_chain
from project import echoing

CODE = """
    import itertools, pathlib, threading, time
    turn = itertools.count()
    meeting = threading.Barrier(3, timeout=60)
    def note(letter):
        with pathlib.Path(__file__).with_name("calls").open("a") as file: file.write(letter)
    def quick(x): return x
    def slow(x): time.sleep(0.02); return x
    def by_rows(x): time.sleep(0.004 * len(x)); return x
    def a(x): note("a"); return x
    def b(x): note("b"); return x
    def counts_rows(x, past):
        with pathlib.Path(__file__).with_name("rows").open("a") as file: file.write(str(len(x)))
        return x
    def meets(x):
        if 1 <= next(turn) <= 3:  # The three calls after the first inference.
            meeting.wait()
        return x
"""


@pytest.fixture(scope="module")
def run(module_project):
    def against(name, function, other, **timing):
        return echoing(function, name, expected=None, reference={"model": f"code.py:{other}"}, benchmark=timing)

    module_project.write("code.py", CODE)
    onnx_case = {"name": "counted", "model": save_chain(module_project / "m.onnx"), "inputs": SAMPLE}
    return module_project.run(
        [
            echoing("by_rows", benchmark={"iterations": 3, "shapes": [{"x": [1]}, {"x": [9]}], "max_latency_ms": 30}),
            echoing("slow", benchmark={"seconds": 0.1, "warmup": 0, "min_throughput": 101, "percentile": 99.9}),
            echoing("meets", benchmark={"iterations": 9, "requests": 3}),
            against("slower", "slow", "quick", iterations=8, warmup=0, max_ratio=1.05),
            against("unsure", "slow", "quick", iterations=3, warmup=0, max_ratio=1.05),
            against("paired", "a", "b", iterations=40, warmup=0, max_ratio=1000),
            {
                "name": "fed",
                "model": "code.py:counts_rows",
                "feed": {"x": "data"},
                "inputs": {"data": [1.0, 2.0, 3.0], "past": {"fill": 0, "shape": [0]}},
                "reference": {"batch": 2},
                "benchmark": {"iterations": 1, "warmup": 0, "max_ratio": 1000, "shapes": [{"x": [5], "past": [8]}]},
            },
            {**onnx_case, "benchmark": {"iterations": 5, "counters": "average"}},
        ]
    )


def test_a_gate_holds_for_every_group(run):
    case = run["by_rows"]
    assert [group["shapes"] for group in case["benchmark"]["groups"]] == [{"x": [1]}, {"x": [9]}]
    assert [(check["mode"], check["passed"]) for check in case["checks"]] == [("tolerance", True), ("latency", False)]
    assert case["benchmark"]["groups"][1]["min_ms"] >= 36


def test_figures_of_a_timed_length(run):
    figures = run["slow"]["benchmark"]
    assert run.ends["slow"] == "failed"
    assert figures["duration_ms"] >= 100
    assert figures["throughput"] == pytest.approx(2 * figures["iterations"] / figures["duration_ms"] * 1000)
    assert 20 <= figures["min_ms"] <= figures["median_ms"] <= figures["percentile_ms"] == figures["max_ms"]
    assert sum(figures["distribution"]) == figures["iterations"]


def test_requests_are_in_flight_together(run):
    assert (run.ends["meets"], run["meets"]["benchmark"]["iterations"]) == ("passed", 9)


def test_too_few_iterations_to_decide_the_ratio_are_made_more(run):
    assert (run.ends["slower"], run.ends["unsure"]) == ("failed", "failed")
    assert [run[name]["benchmark"]["iterations"] for name in ("slower", "unsure")] == [8, 6]


@pytest.mark.parametrize(("median", "holds"), [(1.09, True), (1.11, False)])
def test_the_median_decides_a_ratio_that_stays_undecided(median, holds):
    spec = BenchmarkSpec(max_ratio=1.1)
    groups = [LatencyGroup.model_construct(ratio=median, ratio_low=0.9, ratio_high=1.3, shapes={})]
    (check,) = gates.check_gates(spec, Benchmark.model_construct(groups=groups))
    (note,) = gates.list_notes(spec, groups)
    assert (check.passed, "its median decides" in note.text) == (holds, True)


def test_pairs_are_interleaved_in_both_orders(run):
    calls = (run.folder.parent / "calls").read_text()[1:-2]  # Less the first inference and the check.
    pairs = [calls[i : i + 2] for i in range(0, len(calls), 2)]
    assert (pairs.count("ab"), pairs.count("ba")) == (20, 20)


def test_a_reference_is_timed_on_the_same_samples_in_its_own_batches(run, module_project):
    assert run["fed"]["benchmark"]["groups"][0]["shapes"] == {"x": [5], "past": [8]}
    first, *timed = (module_project / "rows").read_text()[:5]
    assert (run.ends["fed"], first, sorted(timed)) == ("passed", "5", ["1", "2", "2", "5"])


def test_only_short_calls_are_repeated_to_warm_a_process():
    assert timing.add_warm_up(iter([900, 50, 40, 30, 20, 10]).__next__)() == 20
    assert timing.add_warm_up(iter([600_000, 10]).__next__)() == 600_000


def test_resets_between_calls_are_off_the_clock():
    steps = []
    call = timing.Call(lambda: steps.append("call"), lambda: (steps.append("reset"), time.sleep(0.01)))
    latencies, duration, _ = timing.time_calls([call], 1, timing.Length(2))
    assert (steps, duration) == (["reset", "call"] * 3, pytest.approx(latencies.sum()))


def test_benchmark_apps_formats(run):
    folder = run.files("counted")
    lines = (folder / "benchmark_report.csv").read_text().splitlines()
    assert all(line.endswith(";") for line in lines if line)
    assert [line for line in lines if line.count(";") == 1] == [
        "Command line parameters;",
        "Configuration setup;",
        "Execution results;",
        "Group Latencies;",
    ]
    assert "batch size;1;" in lines  # Nothing says that the 4 of [4, 16] counts samples.
    assert {"latency (ms)", "Median latency (ms)"} <= {line.partition(";")[0] for line in lines}
    results = json.loads((folder / "benchmark_report.json").read_text())["execution_results"]
    assert results["latency_avg"] == run["counted"]["benchmark"]["mean_ms"]
    counters = json.loads((folder / "benchmark_average_counters_report.json").read_text())["avg_performance"]
    assert [node["node_type"] for node in counters["nodes"]].count("MatMul") == 3
    assert counters["total_cpu_time"] is None
    assert (folder / "benchmark_average_counters_report.csv").read_text().split()[-1].startswith("Total;;;;")


def test_nearest_rank():
    assert [timing.pick_percentile(np.arange(1, 1001), p) for p in (0.01, 50, 99.9, 100)] == [1, 500, 999, 1000]


def test_the_interval_of_a_median_covers_it():
    draws = np.random.default_rng(0).lognormal(0, 1, (2000, 25))
    assert np.mean([low <= 1 <= high for _, low, high in map(timing.estimate_median, draws)]) >= 0.945
