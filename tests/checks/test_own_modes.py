import numpy as np
import pytest

IN_PLACE = """
import orchestrator

class Mode(orchestrator.Comparator):
    def update(self, batch):
        batch.actual[...] = batch.expected[...] = 0

    def verdict(self):
        return orchestrator.Verdict(True)

class Metric(orchestrator.Metric):
    higher_is_better = True

    def measure(self, answer, label):
        answer[...] = label[...] = 1
        return [1]

    def formula(self, total):
        return total
"""


@pytest.mark.parametrize("size", [4, 500_000])
def test_a_mode_that_works_in_place_changes_no_later_case(project, size):
    np.savez(project / "all.npz", ones=np.ones(size, "f4"), zeros=np.zeros(size, "f4"))
    project.write("modes.py", IN_PLACE)
    sides = {
        "actual": {"y": {"file": "all.npz", "key": "zeros"}},
        "expected": {"y": {"file": "all.npz", "key": "ones"}},
    }
    own = {"compare": {"mode": "modes.py:Mode"}, "allow_warnings": "zeros-pass"}
    cases = [{"name": f"own{i}", **sides, **own} for i in range(4)]
    ends = project.run([*cases, {"name": "plain", **sides}], "-j", 1).ends
    assert list(ends.values()) == ["passed"] * 4 + ["failed"]


@pytest.mark.parametrize("own", [{"mode": "modes.py:Mode"}, {"mode": "modes.py:Metric", "min": 1}])
def test_a_mode_that_works_in_place_changes_no_other_check(project, own):
    project.write("modes.py", IN_PLACE)
    project.write("code.py", "def f(x, m): return 5.0 * x")
    case = {"name": "a", "model": "code.py:f", "inputs": {"x": [[1, 1, 1]], "m": [[1, 1, 0]]}}
    case |= {"expected": {"y": [[1.0, 1, 1]]}, "labels": [[1.0, 1, 1]]}
    case["compare"] = [own | {"mask": "m"}, {"mode": "tolerance", "mask": "m"}]
    assert [check["passed"] for check in project.run([case])["a"]["checks"]] == [True, False]


@pytest.mark.heavy
def test_a_plugin_wins_over_any_built_in_but_not_over_another_plugin(project):
    project.write(
        "site/theirs.py",
        """
        import orchestrator
        class Theirs(orchestrator.Comparator):
            kinds = {"str"}
            def update(self, batch): self.length = len(batch.actual[0])
            def verdict(self): return orchestrator.Verdict(self.length > 0, {"length": self.length})
    """,
    )
    project.write("site/theirs-1.dist-info/METADATA", "Name: theirs\nVersion: 1\n")
    project.write(
        "site/theirs-1.dist-info/entry_points.txt",
        "[orchestrator.comparators]\nwer = theirs:Theirs\nexact = theirs:Theirs\n",
    )
    cases = [
        {"name": mode, "actual": {"y": ["abc"]}, "expected": {"y": ["x"]}, "compare": mode} for mode in ("wer", "exact")
    ]
    run = project.run(cases, env={"PYTHONPATH": str(project / "site")})
    assert (run.ends, run.metrics("wer")) == ({"wer": "passed", "exact": "passed"}, {"length": 3})
    project.write("site/other-1.dist-info/METADATA", "Name: other\nVersion: 1\n")
    project.write("site/other-1.dist-info/entry_points.txt", "[orchestrator.comparators]\nexact = other:Other\n")
    run = project.run(cases, env={"PYTHONPATH": str(project / "site")})
    assert (run.code, "other:Other" in run.stderr) == (2, True)
