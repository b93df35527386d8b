import pytest

from models import SAMPLE, save_chain, save_onnx
from project import echoing, passing

CODE = """
    import sys, numpy as np, orchestrator
    def same(x): return x
    def pair(x): return x, -x
    def first(x): return x[:1]
    def meddles(x): np.seterr(all="raise"); sys.stdout.close(); return x
    def after_meddling(x): print(np.ones(1) / 0); return x
    def overwrites(x): x += 1; assert x[0] == 4; return x
    def nan_if_long(x): return x * np.nan if len(x) > 2 else x
    def nothing(x): return None
    def nan(x): return x * np.nan
    def double(inputs): return {"x": inputs["x"] * 2}
    def total(outputs, inputs): return {"sum": outputs["output"].sum() + inputs["x"].sum()}
    class Lax(orchestrator.Comparator):
        def update(self, batch): pass
        def verdict(self): return orchestrator.Verdict(True)
"""
VERSIONED = """
    import multiprocessing
    def f(x):
        from net.layers import FACTOR
        return x * FACTOR
    def spawns(x):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(f, [x])
"""
TWO = {"actual": {"a": [1], "b": [2]}, "expected": {"a": [1], "b": [2]}}
ROWS = {"format": "arrays", "inputs": {"x": [3, 4]}, "batch": 2}
CASES = [
    (
        "passed",
        "",
        echoing("same", "hooks", preprocess="code.py:double", postprocess="code.py:total", expected={"sum": 28}),
    ),
    ("passed", "", echoing("same", "hooks-on-both", preprocess="code.py:double", expected=None, reference={})),
    ("passed", "", echoing("pair", "renamed", rename={"output_1": "m"}, expected={"m": [-3, -4]})),
    ("passed", "", passing("own-mode", compare="code.py:Lax", allow_warnings="zeros-pass")),
    ("failed", "zeros-pass", passing("own-mode-that-cannot-fail", compare="code.py:Lax")),
    ("failed", "uncovered-output", passing("uncovered", **TWO, compare=["range", {"mode": "exact", "output": "a"}])),
    ("failed", "1.5", passing("both-untyped", actual={"y": [1]}, expected={"y": [1.5]})),
    ("failed", "1.5", passing("both-untyped-reversed", actual={"y": [1.5]}, expected={"y": [1]})),
    ("failed", "'b' is missing", passing("missing", actual={"a": [1], "c": [2]}, expected=TWO["expected"])),
    ("failed", "NaN", echoing("nan", "own-mode-and-nan", compare="code.py:Lax")),
    ("failed", "NaN", echoing("nan", "fast-nan", expected=None, benchmark={"iterations": 1})),
    ("data", "matches no output", passing("glob", **TWO, compare={"mode": "exact", "output": "c*"})),
    ("data", "not an output", passing("bad-rename", rename={"z": "y"})),
    ("data", "orchestrator record", echoing("same", "unrecorded", expected="gold.npy")),
    (
        "data",
        "takes  x: float32 [n, 16]\n  it got    x: float64 [4, 16]",
        {"name": "dtype", "model": "m.onnx", "inputs": {"x": {**SAMPLE["x"], "dtype": "float64"}}, "compare": "range"},
    ),
    ("data", "dimension 'n'", {"name": "open", "model": "m.onnx", "inputs": {"x": {"fill": 0}}, "compare": "range"}),
    ("run", "returned None", echoing("nothing")),
    ("failed", "shape [1], expected [2]", echoing("first", inputs=None, dataset={**ROWS, "limit": 2})),
    (
        "data",
        "the dataset only 2",
        echoing("same", "spare", inputs=None, dataset={**ROWS, "limit": 9}, expected={"y": [3, 4, 5]}),
    ),
    ("data", "dtype is unknown", passing("raw-actual", actual={"y": "zeros.bin"}, expected={"y": [0, 0]})),
    ("data", "dtype is unknown", passing("raw-expected", actual={"y": [0.0, 0.0]}, expected={"y": "zeros.bin"})),
    (
        "failed",
        "exact on y",
        passing("error-hides-nothing", actual={"y": [3, 5]}, compare=[{"mode": "exact", "region": "7:"}, "exact"]),
    ),
    ("data", "selects nothing", passing("error-is-no-pass", compare=[{"mode": "exact", "region": "7:"}, "exact"])),
    ("passed", "", passing("unread", actual="dumps")),
    (
        "failed",
        "factor",
        echoing(
            "",
            "namesakes",
            model="new/m.py:f",
            expected=None,
            inputs={"x": [1, 2, 3, 4]},
            reference={"model": "old/m.py:f"},
        ),
    ),
    ("passed", "", echoing("", "spawns", model="old/m.py:spawns", timeout=120)),
    ("passed", "", echoing("meddles")),
    ("passed", "", echoing("after_meddling")),
    ("passed", "", echoing("overwrites", expected={"y": [4, 5]}, benchmark={"iterations": 9})),
    ("failed", "NaN in group 1", echoing("nan_if_long", benchmark={"iterations": 1, "shapes": [{"x": [5]}]})),
    ("load", "did you mean 'same'", echoing("sane")),
    ("load", "unknown key 'x'", passing("own-mode-options", compare={"mode": "code.py:Lax", "x": 1})),
    (
        "load",
        "the reference: no such file",
        echoing("same", "lost-reference", expected=None, reference={"model": "no.onnx"}),
    ),
    (
        "passed",
        "",
        {
            "name": "each-side-its-dtype",
            "model": "half.onnx",
            "inputs": {"x": [0.5]},
            "reference": {"model": "full.onnx"},
            "compare": {"mode": "exact", "check_dtype": False},
        },
    ),
    (
        "passed",
        "",
        {
            "name": "options-stay-home",
            "model": "m.onnx",
            "inputs": SAMPLE,
            "options": {"graph_optimization_level": "basic"},
            "reference": {"runtime": "onnx"},
        },
    ),
]


@pytest.fixture(scope="module")
def run(module_project):
    module_project.write("code.py", CODE)
    for name, content in {"zeros.bin": bytes(16), "dumps/y.txt": "3 4", "dumps/z.dat": ""}.items():
        module_project.write(name, content)
    for folder, factor in (("old", 1), ("new", 3)):
        module_project.write(f"{folder}/m.py", VERSIONED)
        module_project.write(f"{folder}/net/__init__.py", "")
        module_project.write(f"{folder}/net/layers.py", f"FACTOR = {factor}")
    save_chain(module_project / "m.onnx")
    for name, kind in (("half", "float16"), ("full", "float")):
        save_onnx(module_project / f"{name}.onnx", f"g ({kind}[1] x) => ({kind}[1] y) {{ y = Neg(x) }}")
    return module_project.run([case for _, _, case in CASES])


@pytest.mark.parametrize(("end", "words", "name"), [(end, words, case["name"]) for end, words, case in CASES])
def test_how_it_ends(run, end, words, name):
    assert run.ends[name] == end, run[name]["message"]
    assert words in run[name]["message"]


def test_an_output_that_no_check_covers_is_named(run):
    assert run["uncovered"]["warnings"] == [
        "no check compares b with its `expected` value; add one, or list it under `unchecked` [uncovered-output]"
    ]
    assert run["unread"]["warnings"][0].endswith("z.dat [unread-files]")
