"""What `mend` makes of a case's checks and samples, and how it ends."""

import json
import signal
import subprocess

import numpy as np
import onnxruntime
import pytest

from lossy import SAMPLES, WIDTH, lossy_case, mend, save_source, shrink
from models import nudge, save_chain, save_onnx
from pages import ATTACK, visit
from project import COMMAND, eventually


def test_a_metric_with_a_confidence_bound_is_met_on_all_samples(project):
    case, x = lossy_case(project, "dynamic"), np.random.default_rng(3).standard_normal((1200, WIDTH), "f4")
    np.save(project / "x.npy", x)
    np.save(
        project / "labels.npy", onnxruntime.InferenceSession(project / "source.onnx").run(None, {"x": x})[0].argmax(1)
    )
    data = {"format": "arrays", "inputs": {"x": "x.npy"}, "labels": "labels.npy", "batch": 100}
    check = {"mode": "accuracy", "min_relative": "85%", "confidence": 0.95}
    found = mend(project, {**case, "dataset": data, "compare": check})[1]
    assert (sorted(unit["tensor"] for unit in found["kept"]), found["confirmed"]) == (["p1", "p4"], True)
    assert found["searched_samples"] + found["unseen_samples"] == 1200 and found["unseen_samples"] >= 500


def test_a_harm_that_only_unseen_samples_show_is_found_too(project):
    """Each half of the outputs overflows on one sample, and neither is among the search's first."""
    graph = """g (float[n, 2] x) => (float[n, 2] y) {
        a = Gather<axis = 1>(x, first) aa = Mul(a, a) ra = Sqrt(aa)
        b = Gather<axis = 1>(x, second) bb = Mul(b, b) rb = Sqrt(bb)
        both = Concat<axis = 1>(ra, rb) y = MatMul(both, w) }"""
    source = save_onnx(project / "source.onnx", graph, {"first": [0], "second": [1], "w": np.eye(2, dtype="f4") + 1})
    x = np.random.default_rng(0).uniform(1, 2, (64, 2)).astype("f4")
    x[9, 0] = x[41, 1] = 300
    np.save(project / "x.npy", x)
    sides = {"model": shrink("float16", source, project / "half.onnx"), "reference": {"model": source, "options": {}}}
    data, check = {"format": "arrays", "inputs": {"x": "x.npy"}, "batch": 8}, {"mode": "snr", "min_db": 40}
    found = mend(
        project, {"name": "a", **sides, "options": {"round_float16": True}, "dataset": data, "compare": check}
    )[1]
    assert (sorted(unit["tensor"] for unit in found["kept"]), found["confirmed"]) == (["aa", "bb", "ra", "rb"], True)


@pytest.mark.parametrize(
    ("data", "confirmed"),
    [
        ({"dataset": None, "inputs": SAMPLES["inputs"]}, False),
        ({"dataset": {**SAMPLES, "limit": 12, "batch": 2}}, False),
        ({"dataset": {**SAMPLES, "batch": 64}}, True),
        ({"dataset": {**SAMPLES, "limit": 16}}, True),
    ],
    ids=["no dataset", "few samples", "one large batch", "just enough"],
)
def test_it_says_when_no_samples_can_be_kept_back(project, data, confirmed):
    done, found = mend(project, lossy_case(project, "dynamic", **data))
    assert (found["mended"], found["confirmed"], "too few samples" in done.stdout) == (True, confirmed, not confirmed)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"compare": {"mode": "snr", "min_db": 100}}, "The harm is spread"),
        (
            {"compare": [{"mode": "snr", "min_db": 22}, {"mode": "range", "min": 5}]},
            "Not even the source passes: range",
        ),
        ({"benchmark": {"iterations": 3, "max_latency_ms": 1e-6}}, "the case still fails: latency"),
        ({"compare": {"mode": "tolerance", "atol": 100}}, "zeros-pass"),
    ],
    ids=["only the source", "not even the source", "too slow", "a doubt"],
)
def test_no_model_is_written_unless_the_whole_case_passes(project, keys, words):
    mend(project, case := lossy_case(project, "dynamic"))  # What this leaves must go.
    done, found = mend(project, case | keys)
    assert (done.code, found["bytes"]["mended"], words in done.stdout) == (1, None, True)


def test_a_harm_that_is_spread_is_named_even_if_a_model_passes(project):
    case = lossy_case(project, "dynamic")
    shrink("dynamic", save_source(project / "source.onnx", "dynamic", [1, 2, 3, 4]), project / "small.onnx")
    done, found = mend(project, case)
    assert (len(found["kept"]), "no small set of units helps" in done.stdout) == (4, True)


def test_a_case_that_passes_needs_nothing(project):
    done, found = mend(project, lossy_case(project, "dynamic", model="source.onnx"))
    assert (done.code, found["passed"], found["mended"], found["kept"]) == (0, True, False, [])


def test_what_cannot_be_mended_is_refused(project):
    case = lossy_case(project, "dynamic")
    project.write("code.py", "def f(x): return x")
    chains = {
        "model": save_chain(project / "a.onnx", edit=nudge("w1")),
        "reference": {"model": save_chain(project / "b.onnx")},
    }
    chains["dataset"] = {**SAMPLES, "inputs": {"x": {"random": "normal", "shape": [16, 16]}}}
    project.write("suite.yaml", [case | {"reference": {"model": "code.py:f"}}, case | chains | {"name": "b"}])
    for words, code, message in [
        (["-k", "a"], 3, "is no ONNX file"),
        (["-k", "b"], 3, "locate"),
        ([], 2, "name one with -k"),
    ]:
        done = project.cli("mend", "suite.yaml", *words)
        assert (done.code, message in done.stderr) == (code, True)


@pytest.mark.parametrize("name", ["mended.onnx", "mended.onnx.data", "mend.json", "mend.html"])
def test_a_strangers_file_is_never_replaced(project, name):
    project.write("suite.yaml", [lossy_case(project, "dynamic")])
    theirs = project.write(f"cure/{name}", (project / "small.onnx").read_bytes())
    assert project.cli("mend", "suite.yaml", out="cure").code == 2
    assert theirs.read_bytes() == (project / "small.onnx").read_bytes()


def test_a_mended_model_is_not_replaced_while_it_is_the_input(project):
    mend(project, case := lossy_case(project, "dynamic"))
    project.write("suite.yaml", [{**case, "model": "cure/mended.onnx"}])
    assert (project.cli("mend", "suite.yaml", out="cure").code, (project / "cure/mended.onnx").exists()) == (2, True)


@pytest.mark.parametrize("most", [1, 2, 5, 9])
def test_it_stops_at_its_budget_with_the_best_so_far(project, most):
    done, found = mend(project, lossy_case(project, "dynamic"), "--max-evaluations", most)
    assert found["evaluations"] <= most and "--max-evaluations ran out" in done.stdout
    assert found["mended"] == (most == 9)


WAITING = """
    import pathlib, time
    def wait(outputs, inputs):
        pathlib.Path("calls").open("a").write("x")
        time.sleep(0.03)
        return outputs
"""


def test_ctrl_c_gives_the_best_so_far(project):
    project.write("hooks.py", WAITING)
    project.write("suite.yaml", [lossy_case(project, "dynamic", postprocess="hooks.py:wait")])
    with subprocess.Popen(
        [*COMMAND, "mend", "suite.yaml", "--out", "cure"], stderr=subprocess.PIPE, text=True
    ) as process:
        eventually(lambda: "measuring the harm" in process.stderr.readline())
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), "best so far" in process.stderr.read()) == (130, True)
    found = json.loads((project / "cure/mend.json").read_text())
    assert (found["mended"], "interrupted" in found["notes"][0]) == ((project / "cure/mended.onnx").exists(), True)


@pytest.mark.heavy
@pytest.mark.parametrize("command", ["mend", "locate"])
def test_the_page_fits_a_phone_and_keeps_names_as_text(project, browser, command):
    project.write("suite.yaml", [lossy_case(project, "dynamic", name=ATTACK)])
    project.cli(command, "suite.yaml", out="out")
    page = visit(browser, project / f"out/{command}.html", viewport={"width": 390, "height": 800})
    assert ATTACK in page.inner_text("header") and "/block/p4/MatMul" in page.inner_text("main")
    assert page.locator("circle").count() > 3
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
