"""`history` on 1,000 runs of 200 cases, beside pandas merely loading the same files; and its page in Chromium."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from made_up_runs import add_run, case, latencies, step
from timing import ORCHESTRATOR, alternately, print_table

RUNS, CASES = 1000, 200
PEER = """
import json, pathlib, pandas
runs = (json.loads(path.read_bytes()) for path in pathlib.Path("kept").iterdir())
pandas.concat(pandas.json_normalize(run, "cases", ["started", "commit"]) for run in runs)
"""


def write_history(folder):
    """Each case has five timings and six other figures. One in ten steps, and one in twenty creeps."""
    random = np.random.default_rng(0)
    levels = np.ones((CASES, RUNS))
    levels[::10] = [step(RUNS, random.integers(10, RUNS - 10), 1, 1.2) for _ in levels[::10]]
    levels[1::20] = 1.0005 ** np.arange(RUNS)
    ms, load_ms = (np.array([latencies(random, 10 * each) for each in x]) for x in (levels, np.ones_like(levels)))
    for run in range(RUNS):
        cases = []
        for i in range(CASES):
            median, correct = ms[i, run], 899 if levels[i, run] == 1.2 else 900
            timings = {"median_ms": median, "percentile_ms": median, "throughput": 1000 / median}
            timings |= {"load_ms": load_ms[i, run], "peak_rss_mb": 200 + random.random()}
            checks = {
                "top_k on logits": {"rows": 1000, "correct": correct, "accuracy": correct / 1000},
                "tolerance on logits": {"compared": 10_000, "mismatches": 0, "max_abs_error": 2e-6},
            }
            status = "failed" if random.random() < 0.002 else "passed"
            digests = dict.fromkeys(("model", "reference", "data", "checks"), f"{run // 300:08}")
            cases.append(
                case(f"model-{i}[runtime=openvino]", status=status, timings=timings, checks=checks, digests=digests)
            )
        add_run(folder, run, cases)


def seconds_and_peak(argv, folder):
    start = time.perf_counter()
    with subprocess.Popen(argv, cwd=folder, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main(folder):
    write_history(folder / "kept")
    commands = [*ORCHESTRATOR, "history", "kept", "--out", "out"], [sys.executable, "-c", PEER]
    rounds = [[seconds_and_peak(argv, folder) for argv in commands] for _ in range(3)]
    (seconds, peak), (peer_seconds, peer_peak) = np.median(rounds, axis=0)
    page_file = folder / "out/history.html"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        opening = alternately({"": lambda: (page.goto(page_file.as_uri()), page.wait_for_selector(".charts svg"))}, 5)
    sizes = {
        "a run's file": next((folder / "kept").iterdir()),
        "`history.html`": page_file,
        "`history.csv`": folder / "out/history.csv",
    }
    rows = [
        ("seconds to analyse", f"{seconds:.1f}", f"{peer_seconds:.1f}", f"{seconds / peer_seconds:.2f}×"),
        ("peak memory, MiB", f"{peak:.0f}", f"{peer_peak:.0f}", f"{peak / peer_peak:.2f}×"),
        ("seconds to open the page", f"{opening['']:.2f}", "", ""),
        *((f"{name}, MB", f"{path.stat().st_size / 1e6:.2f}", "", "") for name, path in sizes.items()),
    ]
    print_table(("", "`history`", "pandas, loading alone", "ratio"), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
