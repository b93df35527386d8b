"""What a run or a recording must remember, keep, or leave alone."""

import json
import os
import signal
import subprocess

import numpy as np
import pytest
import safetensors.numpy

import orchestrator

from models import SAMPLE, nudge, save_chain
from project import COMMAND, echoing, erring, eventually, failing, passing


def test_partial_runs_remember_what_is_still_red(project):
    project.run([failing("a"), erring("b"), passing("c")])
    assert project.run([], "--no-such-flag").code == 2
    cases = [passing("a"), failing("b"), passing("c")]
    assert orchestrator.run(project.write("suite.yaml", cases), out="out", select="c").still_red == ["a", "b"]
    run = project.run(cases, "-k", "a")
    assert (run.code, run.load()["still_red"]) == (0, ["b"])
    for text in (
        run.stderr,
        *((run.folder / name).read_text() for name in ("summary.html", "summary.md", "junit.xml")),
    ):
        assert "This is a partial run: -k a." in text
        assert "Red before, and not run now: b." in text
    again = project.run(cases, "--failed", "out")
    assert (again.ends, again.load()["still_red"]) == ({"b": "failed"}, [])


def test_what_is_red_is_remembered_in_another_folder_and_by_a_shard(project):
    project.run([failing("a"), failing("b")])
    cases = [passing("a"), failing("b")]
    assert project.run(cases, "--failed", "out", "-k", "a", out="other").load()["still_red"] == ["b"]
    assert project.run(cases, "--shard", "1/2").load()["still_red"] == ["b"]


def test_a_green_run_of_one_suite_says_nothing_of_another(project):
    orchestrator.run(project.write("mine.yaml", [passing("a")]), out="out")
    project.write("other.yaml", [failing("a")])
    assert [project.cli("run", name, "--failed", "out", out="new").code for name in ("other.yaml", "no.yaml")] == [2, 2]


def test_runs_that_judge_nothing_push_out_no_record(project):
    project.write("suite.yaml", [failing("a"), erring("b")])
    assert [project.cli("run", "suite.yaml", "-k", glob, out="out").code for glob in "*zbz"] == [1, 4, 3, 4]
    assert [case["id"] for case in json.loads((project / "out/results.previous.json").read_text())["cases"]] == [
        "a",
        "b",
    ]


@pytest.mark.parametrize("name", ["results.json", "results.previous.json", "journal.jsonl"])
def test_another_programs_file_is_never_replaced(project, name):
    theirs = [
        project.write(f"out/{each}", '{"version": 1, "suite": "theirs", "cases": []}') for each in (name, "junit.xml")
    ]
    with pytest.raises(orchestrator.UsageError, match="not written by orchestrator"):
        orchestrator.run(project.write("suite.yaml", [passing("a")]), out="out")
    assert all("theirs" in file.read_text() for file in theirs)


@pytest.mark.parametrize(
    "words",
    [["--strict", "run", "suite.yaml"], ["run", "--tagg", "quick", "suite.yaml", "-k"], ["run", "./suite.yaml"]],
    ids=" ".join,
)
def test_no_green_report_outlives_a_command_that_is_refused(project, words):
    project.write("suite.yaml", {"name": "mine", "cases": [passing("a")]})
    assert project.cli("run", "suite.yaml").code == 0
    if "./suite.yaml" in words:
        (project / "suite.yaml").rename("renamed.yaml")
    assert project.cli(*words).code == 2
    assert [each.name for each in (project / "reports/mine").iterdir()] == ["results.previous.json"]


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&- >&- <&-"])
def test_the_exit_code_does_not_depend_on_stderr(project, redirection):
    project.write("suite.yaml", [passing("a")])
    assert subprocess.run(["sh", "-c", f'"$@" {redirection}', "-", *COMMAND, "run", "suite.yaml"]).returncode == 0


LEAKS_EVERY_DESCRIPTOR = """
import contextlib, os, resource

def f(x):
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    with contextlib.suppress(OSError):
        while x[0]:
            os.open(os.devnull, os.O_RDONLY)
    return x
"""


def test_too_many_open_files_are_not_a_damaged_file(project):
    np.savez(project / "y.npz", y=[0])
    project.write("code.py", LEAKS_EVERY_DESCRIPTOR)
    cases = [
        {"name": name, "model": "code.py:f", "inputs": {"x": [leaks]}, "expected": expected}
        for name, leaks, expected in (("before", 0, "y.npz"), ("leaks", 1, {"y": [1]}), ("after", 0, "y.npz"))
    ]
    run = project.run(cases, "-j", 1)
    assert (run.code, run.ends["before"]) == (3, "passed")
    assert ("ulimit -n" in run["after"]["message"], "damaged" in run["after"]["message"]) == (True, False)


def test_shards_of_other_commits_suites_or_models_do_not_merge(project):
    def commit():
        script = "git init -q && git -c user.name=test -c user.email=test@localhost commit -q --allow-empty -m test"
        subprocess.run(script, shell=True, check=True)

    def refusal_of_second_shard(suite):
        project.run(suite, "--shard", "2/2", out="second")
        merged = project.cli("report", "first", "second", out="whole")
        assert (merged.code == 0) == (project / "whole/junit.xml").exists()
        return merged.stderr.partition("one run: ")[2].partition(" differs")[0]

    external = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
    model = save_chain(project / "m.onnx", **external)
    cases = [{"name": name, "model": model, "inputs": SAMPLE, "compare": "range"} for name in "ab"]
    commit()
    project.cold().run(cases, "--shard", "1/2", out="first")
    assert refusal_of_second_shard(cases) == ""
    assert refusal_of_second_shard([cases[0], {**cases[1], "timeout": 99}]) == "the suite"
    (project / "m.data").write_bytes(bytes(len((project / "m.data").read_bytes())))
    assert refusal_of_second_shard(cases) == "m.data"
    commit()
    assert refusal_of_second_shard(cases) == "the commit"


def test_shards_know_a_model_by_its_content_wherever_it_lies(project):
    for name, edit in (("good", None), ("copy", None), ("bad", nudge("w0"))):
        save_chain(project / f"{name}.onnx", edit=edit)
    project.write("board.sh", 'cp "$1/x.npy" "$2/y.npy"; echo $$ >> "$3"')
    project.write("board.log", "")
    argv = ["sh", "board.sh", "{inputs}", "{outputs}", "board.log"]
    cases = [{"name": name, "model": "${m}.onnx", "inputs": SAMPLE, "compare": "range"} for name in "ab"]
    cases += [echoing("", name, model=None, runtime="command", options={"argv": argv}) for name in "cd"]

    def refusal_of_second_shard(model):
        project.run({"vars": {"m": ""}, "cases": cases}, "--var", f"m={model}", "--shard", "2/2", out="second")
        return project.cli("report", "first", "second", out="whole").stderr.partition("one run: ")[2]

    project.run({"vars": {"m": ""}, "cases": cases}, "--var", "m=good", "--shard", "1/2", out="first")
    assert refusal_of_second_shard("copy") == ""
    assert project.cli("report", "first", "second", "--typo", out="whole").code == 2
    assert not (project / "whole/junit.xml").exists()
    assert refusal_of_second_shard("bad").startswith("the model of a differs")
    project.write("board.sh", 'cp "$1/x.npy" "$2/y.npy"')
    assert refusal_of_second_shard("good").startswith("board.sh differs")


def test_a_model_or_its_weights_replaced_during_the_run(project):
    external = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
    for folder, edit in (("good", None), ("bad", nudge("w0")), (".", None)):
        save_chain(project / folder / "m.onnx", edit=edit, **external)
    project.write("code.py", "import shutil\ndef replaces(x):\n    shutil.copy2('bad/m.data', 'm.data')\n    return x")
    case = {"model": "good/m.onnx", "reference": {"model": "m.onnx"}, "inputs": SAMPLE}
    run = project.run([{"name": "before", **case}, echoing("replaces"), {"name": "after", **case}], "-j", 1)
    assert list(run.ends.values()) == ["passed", "passed", "failed"]


def side_by_side(*commands):
    processes = [subprocess.Popen([*COMMAND, *words], stderr=subprocess.DEVNULL) for words in commands]
    return [process.wait(120) for process in processes]


def test_known_failures_note_their_checks_and_runs_side_by_side_lose_none(project):
    def suite(a, b):
        cases = [passing(f"c{i}", actual={"a": [a], "b": [b]}, expected={"a": [1], "b": [1]}) for i in range(3)]
        return project.write("suite.yaml", {"known_failures": "link.yaml", "cases": cases})

    project.write("known.yaml", "".join(f"old-{i}: why\n" for i in range(2000))).chmod(0o640)
    (project / "link.yaml").symlink_to("known.yaml")
    suite(2, 2)
    update = ["run", "suite.yaml", "--update-known-failures"]
    assert side_by_side(*([*update, "-k", f"c{i}", "--out", f"out{i}"] for i in range(3))) == [1] * 3
    assert (project / "known.yaml").read_text().count('checks: ["tolerance on a", "tolerance on b"]') == 3
    suite(2, 1)
    assert project.cli(*update).code == 0
    assert project.cli("run", suite(2, np.nan), out="out").load()["summary"]["failed"] == 3
    assert ((project / "known.yaml").stat().st_mode & 0o777, list(project.root.glob(".*"))) == (0o640, [])


def into(file, key):
    return echoing("same", f"{key}-in-{file}", expected={"y": {"file": file, "key": key}})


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
        eventually(lambda: list(project.root.glob("gold/.*/y.npy")))
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, os.listdir(project / "gold")) == (130, [])  # noqa: PTH208
