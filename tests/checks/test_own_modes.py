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
