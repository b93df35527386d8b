"""An expected failure excuses only its own kind."""

import math

import pytest

from project import passing

NAN = math.nan
EXPECTED = {"y": [1.0, 2.0], "z": [3.0]}
OUTPUTS = {
    "values": {"y": [1.5, 2.0], "z": [3.0]},
    "shape": {"y": [1.0], "z": [3.0]},
    "missing": {"z": [3.0], "w": [1.0]},
    "nan": {"y": [NAN, 2.0], "z": [3.0]},
    "nan in a wrong shape": {"y": [NAN], "z": [3.0]},
    "uncovered nan": {"y": [1.5, 2.0], "z": [3.0], "w": [NAN]},
    "both": {"y": [1.5, 2.0], "z": [3.0, 3.0]},
    "both, the other way round": {"y": [1.0], "z": [3.5]},
}
EXCUSED = {
    "failed": {"values", "shape", "missing", "both", "both, the other way round"},
    "values": {"values"},
    "structure": {"shape", "missing"},
    "nan": {"nan", "nan in a wrong shape", "uncovered nan"},
}


def excused_in(run):
    return {name for name, end in run.ends.items() if end == "xfailed"}


@pytest.mark.parametrize("when", EXCUSED)
def test_what_each_kind_of_xfail_excuses(project, when):
    xfail = {"reason": "known", "when": when}
    run = project.run([passing(name, actual=x, expected=EXPECTED, xfail=xfail) for name, x in OUTPUTS.items()])
    assert excused_in(run) == EXCUSED[when]


@pytest.mark.parametrize(
    "mode", ["tolerance", "range", {"mode": "snr", "min_db": 9}, {"mode": "mae", "max": 0.1}, "top_k"]
)
def test_nan_in_a_later_batch_is_not_excused_by_an_earlier_failure(project, mode):
    dataset = {"format": "arrays", "inputs": {"x": [[0, math.inf], [NAN, 1.0]]}, "expected": {"y": [[5.0, 1], [5, 1]]}}
    project.write("code.py", "def same(x): return x")
    case = {"name": "a", "model": "code.py:same", "dataset": dataset, "compare": mode, "xfail": "known"}
    assert "only `when: nan` excuses that" in project.run([case])["a"]["message"]


@pytest.mark.parametrize(
    ("first", "also"), [("values", ()), ("shape", ["missing"]), ("nan", ["nan in a wrong shape"]), ("both", ["values"])]
)
def test_a_known_failure_records_its_kind(project, first, also):
    def suite(outputs):
        cases = [passing(name, actual=each, expected=EXPECTED) for name, each in outputs.items()]
        return {"known_failures": "known.yaml", "cases": cases}

    project.run(suite(dict.fromkeys(OUTPUTS, OUTPUTS[first])), "--update-known-failures")
    assert excused_in(project.run(suite(OUTPUTS))) == {first, *also}


def test_an_entry_of_an_earlier_release_gains_its_kind_and_keeps_its_reason(project):
    known = project.write("known.yaml", '"a": {checks: ["tolerance on y"], reason: "my note"}\n')
    suite = {"known_failures": "known.yaml", "cases": [passing("a", actual=OUTPUTS["values"], expected=EXPECTED)]}
    assert project.run(suite, "--update-known-failures").code == 0
    assert '"a": {when: values, checks: ["tolerance on y"], reason: "my note"}' in known.read_text()


def test_an_expected_failure_hides_no_doubt_about_its_other_checks(project):
    checks = [{"mode": "exact", "output": "y"}, {"mode": "tolerance", "output": "z", "atol": 9}]
    run = project.run([passing("a", actual=OUTPUTS["values"], expected=EXPECTED, compare=checks, xfail="known")])
    assert (run.ends["a"], "[zeros-pass]" in run["a"]["message"]) == ("failed", True)


def test_nan_before_postprocess_fails_on_either_side_and_is_not_recorded(project):
    project.write("code.py", """
        import numpy as np
        def right(x): return x
        def nan(x): return x * [1, np.nan]
        def tidy(outputs, inputs): return np.nan_to_num(outputs["output"], nan=4)
    """)  # fmt: skip
    keys = {"inputs": {"x": [3.0, 4.0]}, "postprocess": "code.py:tidy"}
    sides = {"model": ("nan", "right"), "reference": ("right", "nan"), "meant": ("nan", "nan")}
    cases = [
        {"name": name, "model": f"code.py:{a}", "reference": {"model": f"code.py:{b}"}}
        for name, (a, b) in sides.items()
    ]
    cases[-1]["compare"] = {"mode": "tolerance", "nonfinite": "match_all"}
    run = project.run({"defaults": keys, "cases": cases})
    assert run.ends == {"model": "failed", "reference": "failed", "meant": "passed"}
    assert "the reference's output 'output' holds NaN before `postprocess`" in run["reference"]["message"]
    project.write("suite.yaml", [{"name": "a", "model": "code.py:nan", "expected": "y.npy", **keys}])
    assert (project.cli("record", "suite.yaml").code, (project / "y.npy").exists()) == (3, False)
