"""What a sweep costs, beside the same trials as parametrised pytest tests, and how its memory grows.

python benchmarks/sweep_speed.py
"""

import os
import sys
import tempfile
from pathlib import Path

from timing import ORCHESTRATOR, alternately, call, print_table

KERNELS = """
import numpy as np

def softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers * (1 / powers.sum(1, keepdims=True))

def plain(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)
"""
PEER = """
import random, numpy as np, pytest, kernels

sizes = random.Random(0)
trials = [(seed, sizes.randint(1, 8), sizes.randint(1, {widest})) for seed in range(10_000)]

@pytest.mark.parametrize("seed, rows, columns", trials)
def test_softmax(seed, rows, columns):
    x = np.random.default_rng(seed).standard_normal((rows, columns), np.float32)
    np.testing.assert_allclose(kernels.softmax(x), kernels.plain(x), rtol=1.3e-6, atol=1e-5)
"""
SUITE = """
cases:
  - name: softmax
    model: kernels.py:softmax
    reference: {{model: "kernels.py:plain"}}
    inputs: {{x: {{random: normal, shape: [rows, columns], dtype: float32}}}}
    sweep: {{sizes: {{rows: [1, 8], columns: [1, {widest}]}}, trials: {trials}}}
    compare: {mode}
"""
# The worker is no child that the command waits for, so its own code reports its peak as the last trial ends.
WATCHED = """
import itertools, re
calls, unwatched = itertools.count(1), softmax
def softmax(x):
    if next(calls) == {trials}:
        open("peak.txt", "w").write(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    return unwatched(x)
"""
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_peer.py"]
os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # pytest as a plain install has it.


def measure_time(folder, widest, mode):
    (folder / "kernels.py").write_text(KERNELS)
    (folder / "test_peer.py").write_text(PEER.format(widest=widest))
    (folder / "suite.yaml").write_text(SUITE.format(widest=widest, trials=10_000, mode=mode))
    jobs = {"ours": lambda: call([*ORCHESTRATOR, "run", "suite.yaml"], folder), "peer": lambda: call(PYTEST, folder)}
    ours, peer = alternately(jobs, 5).values()
    return f"up to 8 × {widest}", mode, f"{ours:.2f}", f"{peer:.2f}", f"{ours / peer:.3f}×"


def measure_peak_mb(folder, trials):
    (folder / "kernels.py").write_text(KERNELS + WATCHED.format(trials=trials))
    (folder / "suite.yaml").write_text(SUITE.format(widest=600, trials=trials, mode="rounding"))
    call([*ORCHESTRATOR, "run", "suite.yaml"], folder)
    return int((folder / "peak.txt").read_text()) / 1024


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        jobs = (64, "rounding"), (600, "rounding"), (600, "tolerance")
        header = "10,000 trials of softmax", "mode", "orchestrator, s", "pytest, s", "time / pytest's"
        print_table(header, (measure_time(Path(name), *job) for job in jobs))
        peaks = {trials: measure_peak_mb(Path(name), trials) for trials in (10_000, 100_000, 1_000_000)}
        rows = ((f"{trials:,}", f"{mb:.0f}", f"{mb / peaks[10_000]:.2f}×") for trials, mb in peaks.items())
        print_table(("trials", "the worker's peak, MB", "over the first"), rows)
