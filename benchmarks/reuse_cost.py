"""What `--reuse` costs and saves on the suite `llm` without its benchmark, against a full run of the same cases."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
import psutil

from timing import ORCHESTRATOR, call, print_table

ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 3
CASES = [word for glob in ("export-*", "int8-*-alike", "the-cache-*", "padding-*") for word in ("-k", glob)]


def run(folder, *words):
    """Return the seconds, the cases, and whether any process of the run loaded PyTorch."""
    argv, started, has_torch = [*ORCHESTRATOR, "run", "llm", *CASES, "--out", "out", *words], time.perf_counter(), False
    process = psutil.Popen(argv, cwd=folder, stderr=subprocess.DEVNULL)
    while True:
        try:
            code = process.wait(0.25)
            break
        except psutil.TimeoutExpired:
            has_torch = has_torch or any(map(holds_torch, process.children(recursive=True)))
    if code:
        raise SystemExit(f"{argv} exited with {code}")
    return time.perf_counter() - started, json.loads((folder / "out/results.json").read_bytes())["cases"], has_torch


def holds_torch(process):
    try:
        return "libtorch" in Path(f"/proc/{process.pid}/maps").read_text()
    except OSError:
        return False


def main(folder):
    cache = folder / "cache"
    os.environ["ORCHESTRATOR_CACHE"] = str(cache)
    built = next(case for case in run(folder)[1] if case["id"] == "int8-answers-alike")["used"]["model"]
    int8 = shutil.copytree(Path(built).parent, folder / "int8") / Path(built).name
    own = "--var", f"int8={int8}"
    seconds, seen = {}, {}

    def measure(title, *words):
        taken, cases, has_torch = run(folder, *own, *words)
        seconds.setdefault(title, []).append(taken)
        seen[title] = f"{sum(bool(case.get('reused')) for case in cases)} of {len(cases)}", "yes" if has_torch else "no"

    for number in range(ROUNDS):
        for section in ("results", "references"):
            shutil.rmtree(cache / section, ignore_errors=True)
        for title in ("without the flag", "first with it")[:: (-1) ** number]:
            measure(title, *["--reuse"] * (title == "first with it"))
        measure("nothing changed", "--reuse")
        model = onnx.load(int8)
        model.doc_string = f"Edit {number}"
        onnx.save(model, int8)
        measure("only int8 changed", "--reuse")
    full = statistics.median(seconds["without the flag"])
    rows = [
        [title, f"{(x := statistics.median(each)):.1f}", f"{x / full:.3f}", *seen[title]]
        for title, each in seconds.items()
    ]
    print_table(["run", "seconds", "time / a full run's", "reused", "loaded PyTorch"], rows)
    print(call([*ORCHESTRATOR, "cache"], folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
