"""What the benchmarks share. Each reports ratios to a peer that is measured in the same run."""

import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
sys.modules["openvino_telemetry"] = None

ORCHESTRATOR = [sys.executable, "-m", "orchestrator"]
BERT = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"


def alternately(functions, rounds):
    """Each function's median seconds. They take turns, so that all meet the same noise."""
    seconds = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            start = time.perf_counter()
            function()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in seconds.items()}


def call(argv, folder, codes=(0,)):
    done = subprocess.run([str(word) for word in argv], cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode not in codes:
        raise SystemExit(f"{argv} exited with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout + done.stderr


def measure_peak(argv, folder):
    """The MiB that a command and its workers hold at most, summed, as sampled every 10 ms. It must exit with 0."""
    run, peak = psutil.Popen(argv, cwd=folder, stderr=subprocess.DEVNULL), 0
    while run.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (run, *run.children(recursive=True))))
        time.sleep(0.01)
    assert run.returncode == 0
    return peak / 2**20


def bert_file(name):
    import huggingface_hub

    return Path(huggingface_hub.hf_hub_download(BERT[0], name, revision=BERT[1]))


def print_table(header, rows):
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
