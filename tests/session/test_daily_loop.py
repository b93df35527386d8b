import json
import shutil

import jsonschema
import ml_dtypes
import numpy as np
import pytest

import orchestrator

from models import SAMPLE, nudge, save_chain, save_onnx
from project import ROOT, erring, failing, passing


@pytest.mark.parametrize(
    ("cases", "code"),
    [
        (
            [
                passing("a"),
                failing("b", xfail="why"),
                erring("c", xfail={"reason": "r", "when": "data"}),
                passing("d", skip="why"),
            ],
            0,
        ),
        ([failing("a"), erring("b")], 1),
        ([passing("a", xfail="why")], 1),
        ([failing("a", xfail={"reason": "r", "when": "crash"})], 1),
        ([passing("a"), erring("b", xfail="why")], 3),
        ([passing("a", skip="why")], 4),
        ([], 4),
    ],
)
def test_exit_codes(project, cases, code):
    assert project.run(cases).code == code


def test_selection(project):
    project.write(
        "suite.yaml",
        [
            passing("m", matrix={"n": [1, 2]}, tags="quick", description="${n}"),
            passing("m1"),
            passing("z", tags=["quick"]),
        ],
    )

    def ids(**selection):
        return [case.id for case in orchestrator.run("suite.yaml", out="out", **selection).cases]

    assert ids(select=["m[n=1]", "z"]) == ["m[n=1]", "z"]
    assert ids(select="m*", tags="quick") == ["m[n=1]", "m[n=2]"]


def test_a_run_replaces_its_own_files_and_no_others(project):
    project.run([failing("old")])
    mine = [project.write(name, "mine") for name in ("out/notes.txt", "out/cases/mine/a.txt")]
    run = project.run([passing("new")])
    assert [each.name for each in (project / "out/cases").iterdir()] == ["mine"]
    assert all(file.read_text() == "mine" for file in mine)
    assert run.load("results.previous.json")["cases"][0]["id"] == "old"
    jsonschema.validate(
        run.load("results.previous.json"), json.loads((ROOT / "schemas/results.schema.json").read_text())
    )


@pytest.mark.parametrize("words", [[], ["--var", "nonsense"], ["--shard", "0/2"]])
def test_a_run_that_cannot_start_leaves_no_green_report_in_the_default_folder(project, words):
    project.run({"name": "mine", "cases": [passing("a")]}, out=None)
    assert project.run("name: mine\ncases: [", *words, out=None).code == 2
    assert [each.name for each in (project / "reports/mine").iterdir()] == ["results.previous.json"]


def test_baseline_then_failed(project):
    project.run([passing("a"), failing("b", xfail="r"), failing("c"), passing("gone")])
    cases = [failing("a"), passing("b"), failing("c", actual={"y": [3, 9]}), erring("d")]
    run = project.run(cases, "--baseline", "out")
    assert [case["change"] for case in run.load()["cases"]] == ["regressed", "fixed", "same", "new"]
    assert run.load()["baseline"]["gone"] == ["gone"]
    assert {"figure": "tolerance on y: max_abs_error", "before": 1, "after": 5} in run["c"]["moved"]
    assert list(project.run(cases, "--failed", "out/results.previous.json").ends) == ["c"]
    assert list(project.run([passing("c")], "--failed", "out").ends) == ["c"]
    green = project.run(cases, "--failed", "out", out="untouched")
    assert (green.code, "was green" in green.stderr, green.folder.exists()) == (0, True, False)


def test_known_failures_change_only_for_cases_that_ran(project):
    project.write(
        "known.yaml",
        "# Ours.\nmended:\n  reason: old\n  when: failed\n# Keep this.\nelsewhere: a reason  # and this\n"
        "still: as it was\n",
    )
    suite = {
        "known_failures": "known.yaml",
        "cases": [passing("mended"), failing("still"), erring("1e3"), failing("a: ${b}".replace("$", "$$"))],
    }
    project.write("suite.yaml", json.dumps(suite))
    assert project.cli("run", "suite.yaml", "--update-known-failures").code == 1
    text = (project / "known.yaml").read_text()
    assert text.startswith("# Ours.\n# Keep this.\nelsewhere: a reason  # and this\nstill: as it was\n")
    assert str(project.root) not in text
    assert list(project.cli("run", "suite.yaml", out="out").ends.values()) == [
        "passed",
        "xfailed",
        "xfailed",
        "xfailed",
    ]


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


def test_a_run_that_cannot_start_leaves_other_tools_reports_alone(project):
    theirs = [project.write(name, "{}") for name in ("out/junit.xml", "out/results.json")]
    with pytest.raises(orchestrator.UsageError):
        orchestrator.run("absent.yaml", out="out")
    assert all(file.exists() for file in theirs)


def test_nan_is_not_recorded(project):
    model = save_chain(project / "m.onnx", edit=lambda weights: weights["w0"].fill(np.nan))
    project.write("suite.yaml", [{"name": "a", "model": model, "inputs": SAMPLE, "expected": "y.npy"}])
    assert (project.cli("record", "suite.yaml").code, (project / "y.npy").exists()) == (3, False)


def test_init_writes_a_suite_that_passes_with_its_comments_uncommented_too(project):
    graph = """g (int64[batch, n] input_ids, bool[batch, n] mask, string[1] "a: ${b}", float16[n] scale)
        => (int64[batch, n] y, string[1] s, float16[n] z)
        { y = Where(mask, input_ids, input_ids) s = Identity("a: ${b}") z = Neg(scale) }"""
    save_onnx(project / "my models/no.onnx", graph)
    text = project.cli("init", "my models/no.onnx").stdout
    assert "orchestrator run FILE" in text
    assert project.run(text, "--strict").code == 0
    project.write("suite.yaml", text.replace("  # - name", "  - name").replace("  #   ", "    "))
    assert project.cli("record", "suite.yaml").code == 0
    assert list(project.cli("run", "suite.yaml", out="out").ends.values()) == ["passed"] * 4


def test_what_version_1_stored_opens_whole(project):
    """Never regenerate these files: they are what users have on their disks."""
    shutil.copytree(ROOT / "tests/fixtures/version-1", project.root, dirs_exist_ok=True)
    again = project.cli("report", "results.json", out="again")
    assert again.code == 1

    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new[key], value) for key, value in old.items() if key != "folder")
        return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old

    assert holds(again.load(), json.loads((project / "results.json").read_text()))
    rerun = project.cli("run", "suite.yaml", "--baseline", "results.json", out="out")
    assert {case["change"] for case in rerun.load()["cases"]} == {"same"}
    assert (rerun.ends["recorded"], rerun.ends["known"]) == ("passed", "xfailed")


@pytest.mark.parametrize(("content", "words"), [('{"version": 2}', "newer"), ("[1", "damaged"), ("{}", "no `version`")])
def test_a_record_that_cannot_be_read(project, content, words):
    project.write("old/results.json", content)
    done = project.cli("report", "old", out="new")
    assert (done.code, words in done.stderr) == (2, True)
