"""With several `requests`, the timed calls' outputs are judged too."""

import pytest

from project import echoing

CODE = """
    import itertools, threading, time
    turn = itertools.count()
    def on_threads(spoil):
        return lambda x: x if threading.current_thread() is threading.main_thread() else spoil(x)
    def pausing(model):
        return lambda x: (time.sleep(0.002), model(x))[1]
    right = pausing(lambda x: x)
    wrong = pausing(on_threads(lambda x: x[..., ::-1]))
    jitters = pausing(on_threads(lambda x: x + 1e-3))
    nan = pausing(on_threads(lambda x: x * float("nan")))
    once = pausing(lambda x: x + (next(turn) == 90))
    def best(outputs, inputs): return outputs["output"].argmax(axis=-1)
"""
LOAD = {"benchmark": {"requests": 3, "iterations": 30, "warmup": 0}}
# The gate holds on the whole dataset, and not on its first batch, which is the one that is timed.
LABELLED = {
    "inputs": None,
    "expected": None,
    "dataset": {"format": "arrays", "inputs": {"x": [[1.0, 2]] * 9}, "labels": [0] + [1] * 8, "batch": 3},
    "compare": {"mode": "accuracy", "min": 0.8},
}
SHAPED = {"benchmark": LOAD["benchmark"] | {"shapes": [{"x": [5]}]}}
CASES = {
    "right": ("passed", echoing("right", **LOAD)),
    "wrong": ("failed", echoing("wrong", **LOAD)),
    "once": ("failed", echoing("once", benchmark=LOAD["benchmark"] | {"iterations": 100})),
    "within its bound": ("passed", echoing("jitters", **LOAD, compare={"mode": "tolerance", "atol": 0.01})),
    "nan behind a hook": ("failed", echoing("nan", **LOAD, postprocess="code.py:best", expected={"y": 1})),
    "nan with no check": ("failed", echoing("nan", **LOAD, expected=None)),
    "no worse by its metric": ("passed", echoing("jitters", **LOAD, **LABELLED)),
    "worse by its metric": ("failed", echoing("wrong", **LOAD, **LABELLED)),
    "within its bound in other shapes": ("passed", echoing("jitters", **SHAPED, compare={"mode": "snr", "min_db": 40})),
    "right in other shapes": ("passed", echoing("right", **SHAPED)),
    "wrong in other shapes": ("failed", echoing("wrong", benchmark=LOAD["benchmark"] | {"shapes": [{"x": [4]}]})),
    "right at a far end": ("passed", echoing("right", **LOAD, environment={})),
    "wrong at a far end": ("failed", echoing("wrong", **LOAD, environment={})),
}


@pytest.fixture(scope="module")
def run(module_project):
    module_project.write("code.py", CODE)
    return module_project.run([keys | {"name": name} for name, (_, keys) in CASES.items()])


@pytest.mark.parametrize("name", CASES)
def test_how_it_ends(run, name):
    assert run.ends[name] == CASES[name][0], run[name]["message"]


def test_the_failure_says_that_it_came_under_load(run):
    assert "tolerance on y: with 3 requests in flight, 2 of 2 values mismatch" in run["wrong"]["message"]


PLUGIN = """
    import orchestrator
    class Right(orchestrator.Runtime):
        keeps_state = False
        def infer(self, inputs): return {"y": inputs["x"]}
    class WrongWhenTimed(Right):
        def bind(self, inputs): return lambda: {"y": inputs["x"][..., ::-1]}
"""


@pytest.mark.grid
@pytest.mark.parametrize(
    "keys",
    [LOAD, LOAD | LABELLED, {"benchmark": LOAD["benchmark"] | {"shapes": [{"x": [4]}]}}],
    ids=["plain", "labelled", "shaped"],
)
def test_timed_calls_that_are_all_wrong_in_the_same_way_fail(project, keys):
    project.write("model.bin", "")
    project.write("site/bound.py", PLUGIN)
    project.write("site/bound-1.dist-info/METADATA", "Name: bound\nVersion: 1\n")
    entries = "[orchestrator.runtimes]\nright = bound:Right\nwrong = bound:WrongWhenTimed\n"
    project.write("site/bound-1.dist-info/entry_points.txt", entries)
    cases = [echoing(runtime, **keys, model="model.bin", runtime=runtime) for runtime in ("right", "wrong")]
    run = project.run(cases, env={"PYTHONPATH": str(project / "site")})
    assert list(run.ends.values()) == ["passed", "failed"], run.stderr
