"""What the load client costs, and how true its figures are, against a server that streams at a known pace.

python benchmarks/server_cost.py [peer] [memory]. The peer is AIPerf, which gets an environment of its own.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil

from orchestrator.environments.packages import make_environment

import smol_lm
from timing import ORCHESTRATOR, print_table

STREAMS, TOKENS, FIRST_SECONDS, PACE_SECONDS = 64, 64, 0.1, 0.02
FEW, MANY = 2 * STREAMS, 22 * STREAMS
PEER = "aiperf==0.13.0"


@contextlib.contextmanager
def serving(first, pace):
    argv = [sys.executable, Path(__file__).with_name("paced_server.py"), str(first), str(pace)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def watch(argv, folder):
    """Return the CPU seconds of a command with all its processes, and the peak MiB of the largest."""
    seconds, peak = {}, 0
    with Path(folder, "log.txt").open("w") as log:
        command = psutil.Popen(list(map(str, argv)), cwd=folder, stdout=log, stderr=log)
    while command.poll() is None:
        with contextlib.suppress(psutil.Error):
            for process in (command, *command.children(recursive=True)):
                seconds[process.pid], peak = sum(process.cpu_times()[:2]), max(peak, process.memory_info().rss)
        time.sleep(0.1)
    if command.returncode:
        raise SystemExit(Path(folder, "log.txt").read_text()[-3000:])
    return sum(seconds.values()), peak / 2**20


def run_ours(url, folder, requests, tokens=TOKENS):
    case = {
        "name": "a",
        "runtime": "openai",
        "options": {"url": f"{url}/v1"},
        "dataset": {"format": "text", "chat": True, "texts": [f"Count to {i}." for i in range(100)]},
        "generate": {"max_new_tokens": tokens},
        "labels": [" word" * tokens] * 100,
        "compare": {"mode": "wer", "max": 0},
        "benchmark": {"requests": STREAMS, "iterations": requests, "warmup": 0},
    }
    Path(folder, "suite.yaml").write_text(json.dumps({"cases": [case]}))
    cost = watch([*ORCHESTRATOR, "run", "suite.yaml", "--out", "out"], folder)
    figures = json.loads(Path(folder, "out/results.json").read_bytes())["cases"][0]["benchmark"]
    return figures["ttft_ms"], figures["tpot_ms"], *cost


def run_peer(url, folder, requests):
    program = Path(make_environment([PEER], None)).with_name("aiperf")
    flags = f"--model paced --endpoint-type chat --streaming --concurrency {STREAMS} --request-count {requests}"
    flags += f" --isl 8 --osl {TOKENS} --use-server-token-count --ui none --no-gpu-telemetry --no-server-metrics"
    words = ["--url", url, "--tokenizer", smol_lm.checkpoint(), "--artifact-dir", "peer", *flags.split()]
    cost = watch([program, "profile", *words], folder)
    figures = json.loads(Path(folder, "peer/profile_export_aiperf.json").read_bytes())
    return figures["time_to_first_token"]["p50"], figures["inter_token_latency"]["p50"], *cost


def compare_with_peer(folder):
    rows = []
    with serving(FIRST_SECONDS, PACE_SECONDS) as url:
        for name, run in {"orchestrator": run_ours, "AIPerf": run_peer}.items():
            *_, start_cost, _ = run(url, folder, FEW)
            httpx.get(f"{url}/truth", trust_env=False)
            ttft, tpot, cost, _ = run(url, folder, MANY)
            truth = httpx.get(f"{url}/truth", trust_env=False).json()
            each = 1e6 * (cost - start_cost) / ((MANY - FEW) * TOKENS)
            times = [f"{ttft:.1f} ({truth['ttft']:.1f})", f"{tpot:.2f} ({truth['tpot']:.2f})"]
            rows.append([name, *times, f"{each:.0f}", f"{1e6 * cost / (MANY * TOKENS):.0f}"])
    header = ["", "TTFT (truth), ms", "TPOT (truth), ms", "CPU for each further token, µs", "with the start, µs"]
    print_table(header, rows)


def measure_memory(folder):
    with serving(0, 0) as url:
        rows = [[f"{count:,}", f"{run_ours(url, folder, count, tokens=4)[3]:.0f}"] for count in (1000, 10_000, 100_000)]
    print_table(["requests", "peak memory, MiB"], rows)


if __name__ == "__main__":
    os.environ["NO_PROXY"] = "127.0.0.1"
    for part in sys.argv[1:] or ["peer", "memory"]:
        with tempfile.TemporaryDirectory() as scratch:
            {"peer": compare_with_peer, "memory": measure_memory}[part](scratch)
