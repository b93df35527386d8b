import json
import os
import signal
import subprocess

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import orchestrator
from orchestrator.execution.goldens import sample_marks

from models import SAMPLE, nudge, save_chain
from project import COMMAND, echoing, eventually


@pytest.mark.grid("keys0", "keys3")
@pytest.mark.parametrize(
    "keys",
    [
        {"inputs": SAMPLE, "expected": "gold"},
        {"inputs": SAMPLE, "expected": {"y": {"file": "all.safetensors", "key": "k${n}"}}, "matrix": {"n": [1, 2]}},
        {"dataset": {"format": "arrays", "inputs": SAMPLE, "expected": "gold/y.bin", "batch": 3}},
        {
            "dataset": {"format": "arrays", "inputs": SAMPLE, "batch": 3},
            "expected": "y.npy",
            "matrix": {"runtime": ["onnxruntime", "onnx"]},
        },
    ],
)
def test_record_overwrites_nothing_unasked(project, keys):
    model = save_chain(project / "m.onnx")
    project.write("suite.yaml", [{"name": "a", "model": model, **keys}])

    def after_recording(*words):
        assert project.cli("record", "suite.yaml", *words).code == 0
        return project.cli("run", "suite.yaml", out="out").code

    assert after_recording() == 0
    (note,) = project.root.rglob("*.recorded.json")
    assert json.loads(note.read_text())["made_by"]["model"] == "m.onnx"
    save_chain(project / "m.onnx", edit=nudge("w0"))
    assert (after_recording(), after_recording("--force")) == (1, 0)


def test_a_reference_makes_the_recording(project):
    good, bad = save_chain(project / "good.onnx"), save_chain(project / "bad.onnx", edit=nudge("w0"))
    overrides = [{"when": {"recording": True}, "reference": {"model": good}}]
    case = {"name": "a", "model": bad, "inputs": SAMPLE, "expected": "y.npy", "overrides": overrides}
    project.write("suite.yaml", {"vars": {"recording": False}, "cases": [case]})
    assert project.cli("record", "suite.yaml", "--var", "recording=true").code == 0
    assert project.cli("run", "suite.yaml").code == 1


def test_recording_keeps_a_shared_files_other_tensors(project):
    np.savez(project / "all.npz", mine=np.ones(2, ml_dtypes.bfloat16))
    dataset = {"format": "arrays", "inputs": SAMPLE, "limit": 2, "expected": {"y": {"file": "all.npz", "key": "y"}}}
    project.write("suite.yaml", [{"name": "a", "model": save_chain(project / "m.onnx"), "dataset": dataset}])
    assert project.cli("record", "suite.yaml").code == 0
    assert orchestrator.run("suite.yaml")
    assert np.load(project / "all.npz")["mine"].view(ml_dtypes.bfloat16).tolist() == [1, 1]


def test_nan_is_not_recorded(project):
    model = save_chain(project / "m.onnx", edit=lambda weights: weights["w0"].fill(np.nan))
    project.write("suite.yaml", [{"name": "a", "model": model, "inputs": SAMPLE, "expected": "y.npy"}])
    assert (project.cli("record", "suite.yaml").code, (project / "y.npy").exists()) == (3, False)


def side_by_side(*commands):
    processes = [subprocess.Popen([*COMMAND, *words], stderr=subprocess.DEVNULL) for words in commands]
    return [process.wait(120) for process in processes]


def into(file, key):
    return echoing("same", f"{key}-in-{file}", expected={"y": {"file": file, "key": key}})


@pytest.mark.heavy
def test_recording_into_a_shared_file_changes_nothing_else_in_it(project):
    project.write("code.py", "def same(x): return x")
    old = {"ids": [2**64 + 1, 0.5], "about": {"by": "someone", "checked": None}}
    project.write("all.json", json.dumps(old))
    project.write("lone.json", "[1, 2]")
    safetensors.numpy.save_file({"old": np.ones(2)}, project / "all.safetensors", {"made": "elsewhere"})
    np.savez_compressed(project / "all.npz", old=np.random.default_rng(0).random(2**21))
    files = ["all.json", "all.safetensors", "all.npz"]
    for file in files:
        (project / file).chmod(0o664)
    project.write("suite.yaml", [*(into(file, key) for file in files for key in "ab"), into("lone.json", "c")])
    assert side_by_side(*(["record", "suite.yaml", "-k", f"{key}-*"] for key in "abc")) == [0, 0, 3]
    assert json.loads((project / "all.json").read_text()) == old | {"a": [3, 4], "b": [3, 4]}
    assert (project / "lone.json").read_text() == "[1, 2]"
    assert sorted(np.load(project / "all.npz")) == ["a", "b", "old"]
    with safetensors.safe_open(project / "all.safetensors", "numpy") as file:
        assert (sorted(file.keys()), file.metadata()) == (["a", "b", "old"], {"made": "elsewhere"})
    for file in files:
        assert (project / file).stat().st_mode & 0o777 == 0o664
        assert sorted(json.loads((project / f"{file}.recorded.json").read_text())["outputs"]) == ["a", "b"]


def test_recording_passes_over_an_unchecked_output_that_is_missing(project):
    project.write("code.py", "def same(x): return {'y': x}")
    project.write("suite.yaml", [echoing("same", expected={"y": "y.npy", "gone": "gone.npy"}, unchecked=["gone"])])
    done = project.cli("record", "suite.yaml")
    assert (done.code, (project / "y.npy").exists(), "gone.npy" in done.stdout + done.stderr) == (0, True, False)


def test_an_interrupted_recording_leaves_nothing_behind(project):
    project.write("code.py", """
        import numpy as np, time
        def same(x):
            np.save = lambda *_, **__: time.sleep(300)
            return x
    """)  # fmt: skip
    project.write("suite.yaml", [echoing("same", expected="gold/y.npy")])
    with subprocess.Popen([*COMMAND, "record", "suite.yaml"], stderr=subprocess.DEVNULL) as process:
        eventually(lambda: list(project.root.glob("gold/.*/*/y.npy")))
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, os.listdir(project / "gold")) == (130, [])  # noqa: PTH208


SCALED = "def twice(x): return x * 2\ndef thrice(x): return x * 3\n"


def record_cases(project, cases, *words):
    project.write("code.py", SCALED)
    project.write("suite.yaml", [{"model": "code.py:twice", "inputs": {"x": [1.0, 2.0]}, **case} for case in cases])
    return project.cli("record", "suite.yaml", *words)


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"x": "io/output.npy"}, {"y": "io/output.npy"}),
        ({"x": "io/output.npy"}, "io"),
        ({"x": "io.npz"}, "io.npz"),
        ("io", {"y": "io/output.npy"}),
        ("io.npz", {"y": {"file": "io.npz", "key": "x"}}),
    ],
)
def test_no_case_overwrites_its_own_inputs(project, inputs, expected):
    np.save(project.write("io/output.npy", ""), [1.0, 2.0])
    np.savez(project / "io.npz", x=[1.0, 2.0])
    done = record_cases(project, [{"name": "round-trip", "inputs": inputs, "expected": expected}], "--force")
    assert done.code == 3 and "would overwrite its own data" in done.stderr
    assert np.load(project / "io/output.npy").tolist() == np.load(project / "io.npz")["x"].tolist() == [1, 2]


def test_outputs_may_lie_beside_their_inputs_in_one_file(project):
    np.savez(project / "io.npz", x=[1.0, 2.0], y=[0.0, 0.0])
    case = {"name": "a", "inputs": {"x": "io.npz"}, "expected": {"y": "io.npz"}}
    assert record_cases(project, [case], "--force").code == 0
    assert {key: x.tolist() for key, x in np.load(project / "io.npz").items()} == {"x": [1, 2], "y": [2, 4]}


def test_the_case_with_the_most_samples_records_a_file_that_they_share(project):
    dataset = {"format": "arrays", "inputs": {"x": [[1.0], [2.0], [3.0]]}, "expected": "y.npy"}
    cases = [{"name": str(n), "inputs": None, "dataset": dataset | {"limit": n}} for n in (1, None, 2)]
    assert record_cases(project, cases).code == 0
    assert np.load(project / "y.npy").tolist() == [[2], [4], [6]]


def test_another_cases_tensor_is_not_taken_for_a_recording(project):
    cases = [
        {"name": "a", "expected": {"a": "g.npz"}},
        {"name": "b", "model": "code.py:thrice", "expected": {"b": "g.npz"}},
    ]
    assert record_cases(project, cases[:1]).code == record_cases(project, cases).code == 0
    assert np.load(project / "g.npz")["b"].tolist() == [3, 6]


@pytest.mark.parametrize(("key", "code"), [("output", 0), ("other", 3)])
def test_a_file_that_one_case_records_whole_is_only_read_by_others(project, key, code):
    keyed = {"name": "keyed", "model": "code.py:thrice", "expected": {"y": {"file": "g.npz", "key": key}}}
    done = record_cases(project, [{"name": "whole", "expected": "g.npz"}, keyed])
    assert (done.code, "recorded no 'other'" in done.stderr) == (code, code == 3)
    assert np.load(project / "g.npz")["output"].tolist() == [2, 4]


def test_a_skipped_case_is_named(project):
    absent = {"model": None, "runtime": "command", "options": {"argv": ["./absent"]}, "if_unavailable": "skip"}
    cases = [{"name": "board", "expected": "b.npy", **absent}, {"name": "a", "expected": "a.npy"}]
    alone, beside = record_cases(project, cases[:1]), record_cases(project, cases)
    assert (alone.code, beside.code) == (4, 0) and "skipped board" in alone.stderr and "skipped board" in beside.stderr


def test_odd_paths_neither_crash_nor_hang(project):
    (project / "loop.npy").symlink_to("loop.npy")
    (project / ".stuck.npy.draft").symlink_to("absent")
    names = {"long": "n" * 237 + ".npy", "loop": "loop.npy", "stuck": "stuck.npy", "longer": "n" * 249 + ".npy"}
    done = record_cases(project, [{"name": name, "expected": file} for name, file in names.items()])
    assert done.code == 3 and (project / names["long"]).exists() and "not recorded stuck" in done.stderr


def test_a_reference_records_a_shared_file_before_any_model_does(project):
    cases = [
        {"name": "known-bug", "model": "code.py:thrice", "xfail": "it triples", "expected": "a.npy"},
        {"name": "right", "expected": "a.npy"},
        {"name": "port", "model": "code.py:thrice", "expected": "b.npy"},
        {"name": "sourced", "model": "code.py:thrice", "reference": {"model": "code.py:twice"}, "expected": "b.npy"},
    ]
    assert "b.npy from the reference of sourced" in record_cases(project, cases).stderr
    for done, why in (
        (record_cases(project, cases, "--force", "-k", "port"), "shared with the case 'sourced'"),
        (record_cases(project, cases[:3], "--force"), "b.npy holds a reference's outputs"),
    ):
        assert done.code == 3 and why in done.stderr
    assert np.load(project / "a.npy").tolist() == np.load(project / "b.npy").tolist() == [2, 4]


@pytest.mark.parametrize(("answer", "code"), [("x * 0", "zeros-pass"), ("x * 0 + 1", "constant-pass")])
def test_worthless_outputs_are_recorded_only_if_they_are_meant(project, answer, code):
    project.write("flat.py", f"def f(x): return {answer}")
    dataset = {"format": "arrays", "inputs": {"x": [[1.0], [2.0], [3.0], [4.0]]}}
    case = {"name": "a", "model": "flat.py:f", "inputs": None, "dataset": dataset, "expected": "y.npy"}
    done = record_cases(project, [case])
    assert done.code == 3 and f"[{code}]" in done.stderr and not (project / "y.npy").exists()
    assert record_cases(project, [case | {"allow_warnings": [code]}]).code == 0


def test_text_is_not_recorded_as_safetensors(project):
    project.write("words.py", "def f(x): return ['a', 'b']")
    done = record_cases(project, [{"name": "a", "model": "words.py:f", "expected": "y.safetensors"}])
    assert done.code == 3 and "is text, which a .safetensors file can't hold" in done.stderr


@pytest.mark.parametrize("form", ["text", "arrays"])
def test_a_recording_is_no_baseline_on_other_samples(project, form):
    project.write("code.py", """
        import numpy as np
        def right(text): return np.eye(2)[np.array(text).astype(int).ravel() % 2]
        def wrong(text): return np.eye(2)[[n % 2 if n % 5 else 1 - n % 2 for n in np.array(text).astype(int).ravel()]]
    """)  # fmt: skip

    def run_on(numbers, model, *, records=False, limit=None):
        project.write("rows.csv", "text,label\n" + "".join(f"{n},{n % 2}\n" for n in numbers))
        dataset = {
            "text": {"file": "rows.csv", "column": "text", "label": "label"},
            "arrays": {"inputs": {"text": [[n] for n in numbers]}, "labels": [n % 2 for n in numbers]},
        }[form] | {"format": form, "limit": limit, "batch": 3 if records else 4}
        case = {"name": "a", "model": f"code.py:{model}", "dataset": dataset, "expected": "gold.npz"}
        project.write("suite.yaml", [case | {"compare": {"mode": "accuracy", "min_relative": 0.99, "min": 0.6}}])
        return project.cli("record", "suite.yaml") if records else project.cli("run", "suite.yaml", out="out")

    assert run_on(range(40), "right", records=True).code == 0
    assert [run_on(range(40), "right", limit=n).code for n in (None, 10)] == [0, 0]
    shifted = run_on([*range(7), *range(8, 41)], "wrong")
    assert shifted.code == 1 and "recorded on other samples, from sample 7 on" in shifted["a"]["message"]
    note = json.loads((project / "gold.npz.recorded.json").read_text())
    del note["outputs"]["output"]["samples"]  # The first release noted none.
    project.write("gold.npz.recorded.json", json.dumps(note))
    shifted = run_on([*range(7), *range(8, 41)], "wrong")
    assert shifted.code == 1 and "doesn't say which samples" in shifted["a"]["message"]


def test_a_whole_file_is_left_to_a_reference_too(project):
    sourced = {"name": "sourced", "reference": {"model": "code.py:twice"}, "expected": {"output": "g.npz"}}
    cases = [{"name": "port", "model": "code.py:thrice", "expected": "g.npz"}, sourced]
    assert record_cases(project, cases).code == 0 and np.load(project / "g.npz")["output"].tolist() == [2, 4]


def test_a_case_that_left_its_file_to_another_in_vain_says_so(project):
    dataset = {"format": "arrays", "inputs": {"x": [[1.0], [2.0]]}}
    full = {"model": None, "runtime": "command", "options": {"argv": ["./absent"]}, "if_unavailable": "skip"}
    cases = [{"name": "full", "dataset": dataset, **full}, {"name": "smoke", "dataset": dataset | {"limit": 1}}]
    done = record_cases(project, [case | {"inputs": None, "expected": "g.npz"} for case in cases])
    assert done.code == 3 and "g.npz is left to the case 'full', which recorded nothing" in done.stderr


def test_samples_with_no_names_go_by_their_inputs_and_may_be_labelled_anew(project):
    project.write("parity.py", "import numpy as np\ndef f(x): return np.eye(2)[x.ravel().astype(int) % 2]")

    def build_cases(numbers, first_label):
        dataset = {"format": "arrays", "inputs": {"x": [[n] for n in numbers]}}
        common = {"model": "parity.py:f", "inputs": None, "dataset": dataset, "expected": "g.npz"}
        labels = [first_label, *(n % 2 for n in numbers[1:])]
        metric = {"mode": "accuracy", "min_relative": 0.99, "min": 0.6}
        return [{"name": "plain", **common}, {"name": "scored", "labels": labels, "compare": metric, **common}]

    for first in (0, 1):  # The second time, the labelled case records.
        assert record_cases(project, build_cases(range(20), 0)[first:], "--force").code == 0
        assert project.run(build_cases(range(20), 1)).code == 0
        assert "[stale-recording]" in project.run(build_cases([*range(15), *range(16, 21)], 1))["scored"]["message"]


def test_any_label_has_a_mark():
    labels = [[[1, 2], [3]], {"a": np.arange(2)}, None, "text", np.array(["a"], object), ml_dtypes.bfloat16(1), 2j + 3]
    assert len(set(map(sample_marks._to_bytes, labels))) == len(labels)


@pytest.mark.parametrize(("reference", "code"), [(None, 0), ({"model": "code.py:thrice"}, 3)])
def test_zeros_for_one_input_are_doubted_only_from_a_reference(project, reference, code):
    case = {"name": "a", "inputs": {"x": [0.0]}, "reference": reference, "expected": "y.npy"}
    assert record_cases(project, [case]).code == code
