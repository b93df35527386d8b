import re
import shlex

import pytest

import orchestrator
from orchestrator.suite.loader import load_suite

from project import echoing, erring, failing, passing

VACUOUS = {"compare": {"mode": "tolerance", "atol": 9}}
BOARD = {"runtime": "command", "options": {"argv": ["board"]}}


@pytest.mark.parametrize(("flags", "mode", "warned"), [((), "doubt", "passed"), (("--strict",), "strict", "failed")])
def test_a_doubt_fails_its_case_and_a_warning_only_under_strict(project, flags, mode, warned):
    cases = [
        passing("clean"),
        passing("doubted", **VACUOUS),
        passing("allowed", **VACUOUS, allow_warnings=["zeros-pass"]),
        passing("another-allowed", **VACUOUS, allow_warnings="flaky"),
        passing("mended", **VACUOUS, xfail="known"),
        passing("warned", actual={"y": [3, 4], "spare": [1]}),
    ]
    run = project.run({"known_failures": "known.yaml", "cases": cases}, *flags, "--update-known-failures")
    assert list(run.ends.values()) == ["passed", "failed", "passed", "failed", "xpassed", warned]
    assert "`allow_warnings: [zeros-pass]`" in run["doubted"]["message"]
    assert [check["mode"] for check in run["doubted"]["checks"]] == ["tolerance", mode]
    assert run["allowed"]["warnings"][0].endswith("[zeros-pass]")
    assert "doubted" not in (project / "known.yaml").read_text()
    rerun = next(line for line in run.stderr.splitlines() if "rerun: " in line).partition("rerun: ")[2]
    assert project.cli(*shlex.split(rerun)[1:], out="again").ends == {"doubted": "failed"}


def warnings_of(project, suite, **variables):
    loaded = load_suite(str(project.write("suite.yaml", suite)), variables)
    return [(str(each.notice.code), each.is_allowed) for each in loaded.warnings]


@pytest.mark.parametrize(
    ("suite", "warnings"),
    [
        ([passing("a", matrix={"backend": ["cpu", "cuda"]})], [("unused-axis", False)]),
        (
            [passing("a", matrix={"n": [1]}), passing("b", matrix={"n": [1]}, description="${n}")],
            [("unused-axis", False)],
        ),
        ([passing("a", matrix={"n": [1, 2]}, overrides=[{"when": {"n": 1}, "skip": "why"}])], []),
        ([passing("a", matrix={"repeat": [1, 2]}, allow_warnings=["unused-axis"])], [("unused-axis", True)]),
        ({"allow_warnings": ["unused-axis"], "cases": [passing("a", matrix={"n": [1]})]}, [("unused-axis", True)]),
        ([passing("a", matrix={"device": ["cpu", "cuda"]})], [("unused-key", False)]),
        ({"defaults": {"device": "cuda", "inputs": {"x": [1]}}, "cases": [passing("a")]}, []),
        ([echoing("", "a", **BOARD, model="m.bin")], [("unused-key", False)]),
        ([echoing("", "a", model="m.tflite", options={"delegate": "npu.so"})], [("unused-key", False)]),
    ],
)
def test_what_the_suite_states_to_no_effect(project, suite, warnings):
    assert warnings_of(project, suite) == warnings


def test_a_variable_that_nothing_reads(project):
    suite = {"vars": {"used": 1, "shadowed": 1}, "cases": [passing("a${used}-${shadowed}", matrix={"shadowed": [2]})]}
    assert warnings_of(project, suite, used=2) == []
    assert warnings_of(project, suite, shadowed=3) == [("unused-variable", False)]


def test_doubts_about_the_suite_stop_the_run_or_else_are_stored(project):
    cases = [passing("a", tags="quick"), passing("b", matrix={"n": [1]})]
    allowing = {"allow_warnings": ["unused-axis", "unused-selector"], "cases": cases}
    run = project.run(allowing, "-k", "a", "-k", "<typo>", "--tag", "quick", "--tag", "qiuck")
    assert run.code == 0
    assert [re.split(", so|;", each)[0] for each in run.load()["warnings"]] == [
        "suite.yaml:25:5: nothing uses the axis 'n'",
        "-k <typo> selects no case",
        "--tag qiuck selects no case",
    ]
    assert "warning: -k <typo> selects no case" in run.stderr
    for name in ("summary.html", "summary.md", "junit.xml"):
        assert "-k &lt;typo&gt; selects no case" in (run.folder / name).read_text()
    project.write("suite.yaml", cases)
    assert project.cli("validate", "suite.yaml").code == 2
    with pytest.raises(orchestrator.UsageError, match="unused-axis"):
        orchestrator.run("suite.yaml", out="out")
    assert not (run.folder / "junit.xml").exists()


@pytest.mark.parametrize(("other", "code"), [(passing("b", skip="why"), 4), (failing("b", xfail="why"), 0)])
def test_expected_errors_judge_nothing(project, other, code):
    cases = [erring("a", xfail={"reason": "r", "when": "data"}), other]
    assert orchestrator.run(project.write("suite.yaml", cases), out="out").exit_code == code
