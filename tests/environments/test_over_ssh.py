"""One run on Python 3.9 with numpy 1.x and onnxruntime 1.17.3, behind a real sshd that can't see the suite's files."""

import shlex

import numpy as np
import pytest

from decoders import answer, save_decoder
from far_ends import OLD_IR, hiding, old, through
from models import SAMPLE, nudge, save_chain, save_onnx
from needs import can_mount
from project import Project

pytestmark = pytest.mark.heavy
ODD = """it's "$HOME" & `id`; \\ é"""
CODE = """
import importlib.util, os, sys
import numpy as np
import neighbour

def echo(x):
    print("printed by", x[0]); os.write(1, b"\\x1e \\xff raw\\n"); print(sys.stdin.read(), file=sys.stderr)
    return x

def facts(x, files):
    absent = [name for name in ("pydantic", "onnx", "ml_dtypes", "psutil") if not importlib.util.find_spec(name)]
    told = [os.environ["ODD"], os.environ["ORT_DISABLE_TELEMETRY"], neighbour.NAME, *(open(x).read() for x in files)]
    return {"told": np.array(told), "absent": len(absent), "sees_the_suite": os.path.exists(SUITE)}

def pid(x):
    print("pid", os.getpid())
    return x

def raises(x):
    open(os.path.join(os.path.dirname(__file__), "absent.txt"))

def values(**inputs):
    return inputs

kept = []
def leaks(x):
    kept.append(b"x" * 2**20)
    return x
"""
VALUES = {
    "scalar": {"values": 3, "dtype": "int8"},
    "empty": {"fill": 0, "shape": [0, 3], "dtype": "float64"},
    "text": {"values": ["é", "", "a\nb"]},
    "brain": {"values": [1.5, -2], "dtype": "bfloat16"},
    "nibble": {"values": [1, -8, 7], "dtype": "int4"},
    "large": {"random": "normal", "shape": [3, 2**19], "dtype": "float32"},
}
ECHO = {"inputs": {"x": [3.0, 4.0]}, "expected": {"y": [3.0, 4.0]}}
HERE = {"environment": None}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project") / """a "b" 'c' $d""")
    weights_beside = {"save_as_external_data": True, "size_threshold": 0}
    save_chain(project / "good.onnx", **OLD_IR, **weights_beside, location="good.data")
    save_chain(project / "sub/bad.onnx", edit=nudge("w1"), **OLD_IR, **weights_beside, location="bad.data")
    save_onnx(project / "sum.onnx", "g (float[1] x, float[1] s) => (float[1] y) { y = Add(x, s) }", **OLD_IR)
    halves = "g (float x) => (float y) { h = Cast<to = 10>(x) s = Mul(h, h) y = Cast<to = 1>(s) }"
    save_onnx(project / "half.onnx", halves, **OLD_IR)
    save_decoder(project / "decoder.onnx", versions=(8, 17))
    project.write("code.py", CODE + f"SUITE = {str(project / 'suite.yaml')!r}\n")
    project.write("neighbour.py", "NAME = 'neighbour'")
    project.write("data/note.txt", "a note")
    project.write("other.txt", "another")
    project.write("copy.sh", '#!/bin/sh\nwhile read -r _; do cp "$1/x.bin" "$2/y.bin"; echo ok 2; done').chmod(0o755)
    return project


@pytest.fixture(scope="module")
def suite(folder, ssh):
    launch = [*ssh, f"echo Welcome; {shlex.join(hiding(folder.root))} {{command}}"]
    far = old("onnxruntime==1.17.3", "numpy<2") | {"launch": launch, "variables": {"ODD": ODD}}
    chain = {"inputs": SAMPLE, "reference": {"model": "good.onnx", **HERE}}
    talk = {"model": "decoder.onnx", "inputs": {"input_ids": [[2, 9, 4]]}, "generate": {"max_new_tokens": 6}}
    ones = {"format": "arrays", "inputs": {"x": [1.0] * 3}}
    half = {"model": "half.onnx", "inputs": {"x": 1.001}, "compare": {"mode": "range", "max": 1.00196}}
    doubles = {"x": {"values": [1, 2], "dtype": "float64"}}
    command = {"argv": [str(folder / "copy.sh"), "{inputs}", "{outputs}"], "format": "bin", "resident": True}
    facts = {"told": [ODD, "1", "neighbour", "a note", "another"], "absent": 4, "sees_the_suite": not can_mount()}
    notes = ["data/note.txt", str(folder / "other.txt")]
    timing = {"iterations": 30, "max_ratio": 1000, "counters": "average", "max_growth": "20MiB", "requests": 2}
    cases = {
        "good": {"model": "good.onnx", **chain},
        "bad": {"model": "sub/bad.onnx", **chain},
        "first": {"model": "code.py:pid", **ECHO},
        "prints": {"model": "code.py:echo", **ECHO},
        "raises": {"model": "code.py:raises", **ECHO},
        "second": {"model": "code.py:pid", **ECHO},
        "facts": {"model": "code.py:facts", **ECHO, "expected": facts, "options": {"args": {"files": notes}}},
        "values": {"model": "code.py:values", "inputs": VALUES, "expected": VALUES, "compare": "exact"},
        "state": {"model": "sum.onnx", "dataset": ones | {"expected": {"y": [1, 2, 3]}}, "state": {"s": "y"}},
        "metric": {"model": "good.onnx", **chain, "compare": {"mode": "accuracy", "min": 1}},
        "widened": half,
        "rounded": half | {"options": {"round_float16": True}},
        "answers": {**talk, "expected": {"tokens": [answer([2, 9, 4], 6)]}},
        "too long": {**talk, "generate": {"max_new_tokens": 60}, "reference": HERE},
        "command": {"runtime": "command", "options": command, "inputs": doubles, "expected": doubles},
        "no device": {"model": "good.onnx", **chain, "device": "cuda"},
        "no runtime": {"model": "good.onnx", **chain, "runtime": "openvino"},
        "timed": {"model": "good.onnx", **chain, "benchmark": timing},
        "timed answers": {**talk, "reference": HERE, "benchmark": {"iterations": 6, "max_ratio": 1000}},
        "leaks": {"model": "code.py:leaks", **ECHO, "benchmark": {"iterations": 40, "max_growth": "20MiB"}},
    }
    return {"defaults": {"environment": far}, "cases": [{"name": name, **keys} for name, keys in cases.items()]}


@pytest.fixture(scope="module")
def run(folder, suite):
    return folder.run(suite, "-j", 1)


def test_each_case_ends_as_it_would_here(run):
    wanted = {"bad": "failed", "raises": "run", "too long": "data", "leaks": "failed", "widened": "failed"}
    wanted |= {"no device": "unavailable", "no runtime": "load"}
    assert run.ends == {name: wanted.get(name, "passed") for name in run.ends}, run.stderr
    assert "a second pass in float16 showed no overflow" in run["widened"]["notes"][0]
    assert "context of 48" in run["too long"]["message"]
    assert "bin/python), openvino is not installed" in run["no runtime"]["message"]


def test_the_record_says_what_ran_there(run):
    there, here = run["good"]["used"], run["good"]["reference_used"]
    assert there["version"] == "1.17.3" != here["version"] and "environment" not in here
    assert there["environment"]["python"].startswith("3.9.") and there["environment"]["numpy"].startswith("1.")
    assert there["environment"]["packages"].startswith("onnxruntime==1.17.3, numpy==1.")
    facts = run.load()["environment"]
    assert (facts["onnxruntime"], facts["onnxruntime in other environments"]) == (here["version"], "1.17.3")
    assert ODD not in str(run["good"])  # A variable may be a secret.
    assert f"Python {there['environment']['python']}" in (run.folder / "summary.html").read_text()


def test_what_it_prints_is_in_the_log_of_that_case(run, folder):
    assert "printed by 3.0" in run.log("prints") and "raw" in run.log("prints")
    assert run.log("good") == "Welcome" and not run.log("facts")
    assert str(folder / "absent.txt").replace("'", "\\'") in run["raises"]["message"]
    assert "orchestrator-" not in run["raises"]["message"] and "in raises" in run.log("raises")


def test_the_process_stays_for_later_cases(run):
    assert run.log("first").startswith("pid") and run.log("first") == run.log("second")


def test_a_benchmark_has_all_its_figures(run):
    timed, answers = run["timed"]["benchmark"], run["timed answers"]["benchmark"]
    assert timed["iterations"] == 30 and timed["slowest_layers"] and abs(timed["growth_mb"]) < 20
    assert answers["iterations"] == 6 and 0 < answers["ttft_ms"] < answers["median_ms"]
    assert run["leaks"]["benchmark"]["growth_mb"] == pytest.approx(40, rel=0.2)


def test_files_cross_once_and_a_damaged_copy_is_replaced(run, folder, suite, board):
    received = {file: (file.read_bytes(), file.stat().st_ino) for file in (board / "cache/received").iterdir()}
    (weights,) = [file for file, (content, _) in received.items() if content == (folder / "good.data").read_bytes()]
    weights.write_bytes(bytes(weights.stat().st_size))
    launch = suite["defaults"]["environment"]["launch"]
    counting = suite["defaults"]["environment"] | {"launch": ["sh", "-c", 'tee -a sent | "$@"', "-", *launch]}
    assert folder.run(suite | {"defaults": {"environment": counting}}, "-k", "good", out="again").code == 0
    sent = (folder / "sent").read_bytes()
    assert (folder / "good.data").read_bytes() in sent and (folder / "good.onnx").read_bytes() not in sent
    assert {file: (file.read_bytes(), file.stat().st_ino) for file in received} == received


def test_locate_and_its_reproducer_keep_each_side_where_it_is(run, folder, suite):
    folder.write("suite.yaml", suite)
    located = folder.cli("locate", "suite.yaml", "-k", "bad", out="located", env={"SECRET": ODD})
    assert '"ODD": "${env:SECRET}"' in (folder / "located/repro/suite.yaml").read_text()
    assert located.load("locate.json")["culprit"]["tensor"] == "p1"
    (case,) = folder.cli("run", "located/repro/suite.yaml", out="repro", env={"SECRET": ODD}).load()["cases"]
    assert case["status"] == "failed" and case["used"]["version"] == "1.17.3" != case["reference_used"]["version"]


def test_a_checkout_that_wasnt_sent_is_never_replaced_by_an_installed_one(project, ssh):
    project.write("installed/lib.py", "FACTOR = 1")
    project.write("src/lib.py", "FACTOR = 999")
    code = """
        import os, sys
        sys.path.insert(0, os.path.join(os.path.dirname(__file__), "../src"))
        import lib
        def f(x): return x * lib.FACTOR
    """
    project.write("checks/code.py", code)
    far = through(ssh, variables={"PYTHONPATH": str(project / "installed")})
    case = {"model": "checks/code.py:f", "environment": far, **ECHO}
    run = project.run([case | {"name": "forgotten"}, case | {"name": "listed", "files": ["src"]}], "-j", 1)
    assert run.ends == {"forgotten": "load", "listed": "failed"}
    assert f"{project / 'src/lib.py'}, which its `environment` lacks" in run["forgotten"]["message"]
    project.write("suite.yaml", [case | {"name": "a", "expected": "y.npz"}])
    assert project.cli("record", "suite.yaml").code == 3 and not (project / "y.npz").exists()


def test_record_stores_the_far_sides_outputs(folder, suite):
    case = {"name": "a", "model": "good.onnx", "inputs": SAMPLE, "expected": "old.npz"}
    folder.write("recording.yaml", [case | {"reference": suite["defaults"]}])
    assert folder.cli("record", "recording.yaml").code == 0
    assert np.load(folder / "old.npz")["y"].shape == (4, 16)
    assert '"1.17.3"' in (folder / "old.npz.recorded.json").read_text()
