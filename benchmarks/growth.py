"""The CPU time of jobs at one size and at ten times that size, and the peak memory of those that handle much data.

Words on the command line choose the jobs whose titles hold them.
"""

import contextlib
import functools
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from timing import ORCHESTRATOR, print_table

MODELS = """
import numpy as np
def same(x): return x
def many(x, count): return {f"layer{i}.out": x + i for i in range(count)}
def wide(x): return np.full((len(x), 2**16), x[0, 0], np.float32)
"""
OPEN_FILES = 128


def suite(folder, cases, command="run"):
    (folder / "models.py").write_text(MODELS)
    (folder / "suite.yaml").write_text(json.dumps({"cases": cases}))
    return [command, "suite.yaml"]


def with_outputs(count, **keys):
    model = {"model": "models.py:many", "options": {"args": {"count": count}}, "reference": {}}
    return [{"name": "a", **model, "inputs": {"x": [1.0, 2.0, 4.0]}, **keys}]


def json_golden(folder, samples):
    rows = np.random.default_rng(0).random((samples, 100)).round(4).tolist()
    (folder / "rows.json").write_text(json.dumps(rows))
    dataset = {"format": "arrays", "inputs": {"x": "rows.json"}, "expected": {"y": "rows.json"}}
    return suite(folder, [{"name": "a", "model": "models.py:same", "dataset": dataset}])


def archive_by_output(folder, outputs):
    np.savez(folder / "all.npz", **{f"layer{i}.out": np.array([1.0, 2.0, 4.0]) + i for i in range(outputs)})
    expected = {f"layer{i}.out": "all.npz" for i in range(outputs)}
    return suite(folder, with_outputs(outputs, reference=None, expected=expected))


def keyed_cases(cases):
    keys = ({"inputs": {"x": [i + 1]}, "expected": {"y": {"file": "all.npz", "key": f"k{i}"}}} for i in range(cases))
    return [{"name": f"c{i}", "model": "models.py:same", **each} for i, each in enumerate(keys)]


def archive_by_case(folder, cases):
    np.savez(folder / "all.npz", **{f"k{i}": [i + 1] for i in range(cases)})
    return suite(folder, keyed_cases(cases))


def checks(folder, outputs, output="layer{}.out"):
    compare = [{"mode": "exact", "output": output.format(i)} for i in range(outputs)]
    return suite(folder, with_outputs(outputs, compare=compare))


def analysis(command, folder, outputs):
    return suite(folder, with_outputs(outputs), command)


def shared_recording(folder, cases):
    return suite(folder, keyed_cases(cases), "record")


def large_recording(folder, mebibytes):
    np.save(folder / "x.npy", np.ones((4 * mebibytes, 1), np.float32))
    dataset = {"format": "arrays", "inputs": "x.npy", "expected": "y.npy", "batch": 4}
    return suite(folder, [{"name": "a", "model": "models.py:wide", "dataset": dataset}], "record")


def failing_dump(folder, layers):
    for side in ("actual", "expected"):
        (folder / side).mkdir()
        values = np.random.default_rng(len(side)).random(2**18, np.float32)
        for layer in range(layers):
            np.save(folder / side / f"layer{layer}.npy", values)
    return ["compare", "actual", "expected"]


def inline_values(folder, values):
    (folder / "suite.yaml").write_text(f"cases: [{{name: a, actual: {{y: [{'1,' * values}]}}, expected: y.npy}}]")
    return ["list", "suite.yaml"]


def cost(make_job, size, codes):
    """CPU seconds, and the peak MiB of all its processes together."""
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as log:
        argv = ["sh", "-c", f'ulimit -n {OPEN_FILES}; exec "$@"', "sh", *ORCHESTRATOR, *make_job(Path(name), size)]
        before, peak = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), 0
        run = subprocess.Popen(argv, cwd=name, stdout=subprocess.DEVNULL, stderr=log)
        while run.poll() is None:
            with contextlib.suppress(psutil.Error):
                parent = psutil.Process(run.pid)
                peak = max(peak, sum(each.memory_info().rss for each in (parent, *parent.children(recursive=True))))
            time.sleep(0.05)
        if run.returncode not in codes:
            log.seek(0)
            raise SystemExit(f"{argv} exited with {run.returncode}:\n{log.read()[-2000:]}")
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, peak / 2**20


def row(title, make_job, size, codes=(0,)):
    (small, small_peak), (large, large_peak) = (cost(make_job, each, codes) for each in (size, 10 * size))
    peaks = f"{small_peak:.0f} → {large_peak:.0f}" if make_job in (large_recording, failing_dump) else ""
    return title.format(f"{size:,}"), f"{small:.1f}", f"{large:.1f}", f"{large / small:.1f}×", peaks


JOBS = [
    ("a JSON dataset of {} batches", json_golden, 300),
    ("one archive, named by each of {} outputs", archive_by_output, 300),
    ("one archive, named by each of {} cases", archive_by_case, 200),
    ("{} outputs, each with a check that names it", checks, 300),
    ("{} outputs, each with a check that has a glob", functools.partial(checks, output="*r{}.*"), 300),
    ("`audit` of {} outputs", functools.partial(analysis, "audit"), 50),
    ("`calibrate` of {} outputs", functools.partial(analysis, "calibrate"), 100),
    ("`record` of {} cases into one file", shared_recording, 100),
    ("`record` of {} MiB", large_recording, 50),
    ("`compare` of {} failing layers of 1 MiB", failing_dump, 60, (1,)),
    ("{} inline values; ten times that is refused", inline_values, 600_000, (0, 2)),
]

if __name__ == "__main__":
    chosen = (job for job in JOBS if all(word in job[0] for word in sys.argv[1:]))
    header = "job", "CPU seconds", "at ten times the size", "ratio", "peak, MiB"
    print_table(header, (row(*job) for job in chosen))
