import sys

import pytest

from project import eventually, is_alive

COPY = 'cp "$1/x.npy" "$2/y.npy"'
LOOPS = {
    "sound": f"echo >> starts; while read -r _; do {COPY}; echo ok then; printf 'ok 12.5\\r\\n'; done; echo bye",
    "untimed": f"while read -r _; do {COPY}; echo ok; done",
    "zero": f"while read -r _; do {COPY}; echo ok 0; done",
    "tiny": f"while read -r _; do {COPY}; echo ok 1e-6; done",
    "nan": f"while read -r _; do {COPY}; echo ok NaN; done",
    "crashes at its end": f"while read -r _; do {COPY}; echo ok; done; kill -SEGV $$",
    "lazy": f"read -r _; {COPY}; echo ok; while read -r _; do echo ok; done",
    "forgets one": f'read -r _; {COPY}; cp "$2/y.npy" "$2/z.npy"; echo ok; while read -r _; do {COPY}; echo ok; done',
    "twice": f"while read -r _; do {COPY}; printf 'ok\\nok\\n'; done",
    "comma": f"while read -r _; do {COPY}; echo ok 12,5; done",
    "negative": f"while read -r _; do {COPY}; echo ok -1; done",
    "seconds": f"while read -r _; do {COPY}; echo ok 12.5 s; done",
    "huge": f"while read -r _; do {COPY}; echo ok 1e30; done",
    "dies": f"sleep 600 & echo $! > orphan; read -r _; {COPY}; echo ok; read -r _; exit 3",
    "ends badly": f"while read -r _; do {COPY}; echo ok; done; exit 3",
    "hangs": "read -r _; sleep 600",
}
COUNTING = """
import sys, numpy as np
kept = []
for count, _ in enumerate(sys.stdin):
    kept.append(b"x" * 2**20)
    np.save(sys.argv[1] + "/y.npy", [[count]])
    print("ok", flush=True)
"""
ONES = {"format": "arrays", "inputs": {"x": [[1.0]] * 3}}
TIMED = {"benchmark": {"iterations": 4}}


def on(loop, name=None, **keys):
    options = {"argv": ["sh", "-c", LOOPS[loop], "-", "{inputs}", "{outputs}"], "resident": True}
    return {"name": name or loop, "options": options, "expected": {"y": [[1.0]] * 3}, **keys}


@pytest.fixture(scope="module")
def run(module_project):
    counting = {"options": {"argv": [sys.executable, "-c", COUNTING, "{outputs}"], "resident": True}}
    counts = counting | {"expected": {"y": [[0], [1], [2]]}}
    started_anew = {"options": {"argv": ["sh", "-c", COPY, "-", "{inputs}", "{outputs}"]}}
    on_its_own = {"options": on("ends badly")["options"]}
    cases = [on(name) for name in ("lazy", "twice", "comma", "negative", "seconds", "huge", "dies", "ends badly")]
    cases += [
        on("sound", **TIMED),
        on("zero", **TIMED),
        on("zero", "zero and untimed"),
        on("tiny", **TIMED),
        on("nan"),
        on("crashes at its end"),
        on("ends badly", "ends badly afar", environment={}),
        on("ends badly", "ends badly as the reference", **started_anew, expected=None, reference=on_its_own),
        on("lazy", "lazy when timed", **TIMED, expected=None),
        on("untimed", expected=None, reference=started_anew, benchmark={"iterations": 6, "max_ratio": 1000}),
        on("forgets one", expected={name: [[1.0]] * 3 for name in "yz"}),
        on("hangs", timeout=0.5),
        {"name": "counts", **counts},
        {"name": "counts anew", **counts},
        {"name": "each side its own", **counting, "reference": {}},
        {"name": "leaks", **counts, "state": "keep", "benchmark": {"iterations": 30, "max_growth": "10MiB"}},
    ]
    return module_project.run({"defaults": {"runtime": "command", "dataset": ONES}, "cases": cases}, "-j", 1)


def test_only_fresh_outputs_pass(run):
    errors = ("lazy", "lazy when timed", "twice", "comma", "negative", "seconds", "huge", "dies", "zero", "tiny", "nan")
    errors += ("crashes at its end", "ends badly", "ends badly afar", "ends badly as the reference")
    wanted = dict.fromkeys(errors, "run") | {"forgets one": "data", "hangs": "timeout", "leaks": "failed"}
    wanted["untimed"] = "failed"  # Only its reference's time includes starting a program.
    assert run.ends == {name: wanted.get(name, "passed") for name in run.ends}, run.stderr
    assert "as in `ok 12.5`" in run["comma"]["message"] and "exited with code 3" in run["dies"]["message"]


def test_it_starts_once_and_its_own_time_counts(run, module_project):
    figures = run["sound"]["benchmark"]
    assert (figures["median_ms"], figures["first_inference_ms"], figures["throughput"]) == (12.5, 12.5, 80)
    assert (module_project / "starts").read_text() == "\n"
    assert run["sound"]["warnings"] == [] and run.log("sound").endswith("ok then\nbye")


def test_doubtful_times_and_ends_are_named(run):
    assert "0 ms" in run["zero"]["message"] and "code 3" in run["ends badly"]["message"]
    assert "[unequal-timing]" in run["untimed"]["warnings"][0] and "writing of files" in str(run["untimed"]["notes"])


def test_its_leak_is_measured_and_a_benchmark_leaves_no_state(run):
    outputs, growth = run["leaks"]["checks"]
    assert outputs["passed"] and growth["metrics"]["growth_mb"] == pytest.approx(30, rel=0.2)


def test_what_it_started_ends_with_it(run, module_project):
    eventually(lambda: not is_alive(int((module_project / "orphan").read_text())))


def test_a_timed_command_finds_no_old_outputs_and_must_write_new_ones(project):
    scripts = {
        "caches": f'test -e "$2/y.npy" && exit 0; sleep 0.1; {COPY}',
        "idles": "true",
        "touches": 'touch "$2/y.npy"',
    }
    cases = [
        {"name": name, "options": {"argv": ["sh", "-c", script, "-", "{inputs}", "{outputs}"]}}
        for name, script in scripts.items()
    ]
    timing = {"iterations": 3, "warmup": 0, "max_latency_ms": 50}
    defaults = {"runtime": "command", "inputs": {"x": [1.0]}, "benchmark": timing}
    run = project.run({"defaults": defaults, "cases": cases})
    assert run.ends == {"caches": "failed", "idles": "run", "touches": "run"}, run.stderr
    assert run["caches"]["benchmark"]["min_ms"] >= 100
