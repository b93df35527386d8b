import pytest

from sweeping import PLAIN, sweep

NAMED = {"random": "normal", "shape": ["n"]}
MISTAKES = [
    (sweep("a", sizes={"m": [1, 2]}), "the size 'n' is not among the sweep's `sizes`"),
    (sweep("a", sizes={"n": [1, 2], "nn": [1, 2]}), "no input's `shape` has the size 'nn'; did you mean 'n'?"),
    (sweep("a", sizes={"n": [9, 2]}), "the lowest size, 9, lies above the highest, 2"),
    (sweep("a", sizes={"n": [1, 2, 3]}), "or `{values: […]}` for a list of sizes"),
    (sweep("a", sizes={"n": {"values": []}}), "must not be empty"),
    (sweep("a", sizes={"n": [-1, 2]}), "greater than or equal to 0"),
    (sweep("a", sizes={"n": [1, 2.5]}), "must be an integer"),
    (sweep("a", over=({"x": ["n", "n"]}, {"n": [1, 10**6]})), "[1000000, 1000000], past the limit of 8 GiB"),
    (sweep("a", trials=0), "greater than or equal to 1"),
    (sweep("a", trials=10**9), "at most 1,000,000"),
    (sweep("a", layouts=["fortan"]), "did you mean 'fortran'?"),
    (sweep("a", values=[]), "must not be empty"),
    (sweep("a", in_place=["y"]), "`in_place` names 'y', which is not an input"),
    (sweep("a", only={"sizes": {}}), "`only` must give each of the `sizes`"),
    (sweep("a", layouts=["reversed"], case={"runtime": "torch"}), "runtime torch has no layout 'reversed'"),
    (sweep("a", case={"sweep": None}), "only the `inputs` of a case with a `sweep` have sizes with names"),
    (sweep("a", case={"benchmark": {}}), "a case has `sweep` or `benchmark`, not both"),
    (sweep("a", case={"state": "keep"}), "can only be `reset`"),
    (sweep("a", case={"inputs": "plain.py"}), "a `sweep` needs `inputs` by name"),
    (sweep("a", case={"inputs": {"x": {"values": [1], "shape": ["n"]}}}), "only a `random` or `fill` tensor"),
    (sweep("a", case={"reference": None, "expected": {"y": NAMED}}), "only the `inputs` of a case"),
    (sweep("a", case={"reference": None, "expected": {"y": {"fill": 1, "layout": "c"}}}), "only an input has"),
    (sweep("a", case={"reference": None, "expected": {"y": 1}, "compare": "rounding"}), "needs a `reference`"),
    (sweep("a", case={"reference": {"runtime": "onnx"}, "compare": "rounding"}), "can do, and not onnx"),
]


@pytest.mark.parametrize(("case", "words"), MISTAKES, ids=[words[:40] for _, words in MISTAKES])
def test_it_is_refused_with_the_suite(project, case, words):
    for name in ("ours.py", "plain.py"):
        project.write(name, PLAIN)
    project.write("suite.yaml", [case])
    done = project.cli("validate", "suite.yaml")
    assert done.code == 2 and words in done.stderr and "suite.yaml:" in done.stderr, done.stderr
