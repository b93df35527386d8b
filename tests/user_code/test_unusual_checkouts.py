"""However each side's file reaches its own checkout, it gets that one."""

import pytest

BY_HAND = """import importlib.util, os, sys
if "impl" not in sys.modules:
    spec = importlib.util.spec_from_file_location("impl", os.path.dirname(__file__) + "/src/kernel.py")
    sys.modules["impl"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["impl"])
def f(x):
    import impl
    return impl.f(x)
"""
MOVES = "import os, sys\nos.chdir(os.path.dirname(__file__))\n"
WAYS = {
    "relative": MOVES + "sys.path.insert(0, 'src')\nfrom kernel import f",
    "relative-and-late": MOVES + "sys.path.insert(0, 'src')\ndef f(x):\n    import kernel\n    return kernel.f(x)",
    "relative-for-a-moment": MOVES + "sys.path.insert(0, 'src')\nfrom kernel import f\nsys.path.pop(0)",
    "data-in-its-folder": MOVES + "def f(x): return x * int(open('factor.txt').read())",
    "by-hand": BY_HAND,
    "alias": "import sys, src.kernel\nsys.modules.setdefault('legacy', src.kernel)\nfrom legacy import f",
    "joblib": "import joblib, src.kernel\ndef f(x): return joblib.Parallel(2)([joblib.delayed(src.kernel.f)(x)])[0]",
}


@pytest.mark.parametrize("way", WAYS)
def test_each_side_runs_its_own(project, way):
    for folder, factor in (("new", 3), ("old", 2)):
        project.write(f"{folder}/side.py", WAYS[way])
        project.write(f"{folder}/src/kernel.py", f"def f(x): return x * {factor}")
        project.write(f"{folder}/factor.txt", str(factor))
    cases = [
        {"name": "both", "model": "new/side.py:f", "reference": {"model": "old/side.py:f"}},
        {"name": "new", "model": "new/side.py:f", "expected": {"y": [3.0, 6.0]}},
        {"name": "old", "model": "old/side.py:f", "expected": {"y": [2.0, 4.0]}},
    ]
    run = project.run({"defaults": {"inputs": {"x": [1.0, 2.0]}}, "cases": cases}, "-j", 1, "--strict")
    assert run.ends == {"both": "failed", "new": "passed", "old": "passed"}, run.stderr
    assert run["both"]["checks"][0]["passed"] is False
