"""Cases that could be green while something is wrong, each with how it must end and the warnings it must get."""

import os
import re

import numpy as np
import onnx
import pytest

from models import save_onnx
from project import echoing, passing

CODE = """
    import ml_dtypes, numpy as np, os, pathlib
    HERE = pathlib.Path(__file__).parent
    def same(x): return x
    def hundredfold(x): return x * 100
    def bfloat16(x): return x.astype(ml_dtypes.bfloat16)
    def float16(x): return x.astype("f2")
    def empty(x): return x[:0]
    def spare_nan(x): return {"y": x, "spare": x * np.nan}
    def listed_nan(x): return {"y": [x, {"deep": x * np.nan}]}
    def nan_first(x): return x * [np.nan, 1]
    def nan_if_long(x): return {"y": x, "spare": x * np.nan if len(x) > 2 else x}
    def no_outputs(x): return {}
    def hides(outputs, inputs): return {"y": inputs["x"]}
    calls = []
    def counts(x): calls.append(1); return x * len(calls)

    def wrong_entries(): yield {"inputs": {"x": np.ones((1, 1))}, "expected": {"y": np.full((1, 1), 9.0)}}
    def right_entries(): yield {"inputs": {"x": np.ones((1, 1))}, "expected": {"y": np.ones((1, 1))}}

    def misspells(inputs): return {**inputs, "maks": np.ones(1)}
    def adds(inputs): return {**inputs, "lengths": np.ones(1)}
    def encodes(inputs): return {**inputs, "ids": np.ones(1)}
    def reads_text(text, mask=None): return np.ones(1)
    def reads_ids(ids): return ids
    def passes_on(outputs, inputs): return outputs
    def by_word(text, wrong="bravo"):
        return np.array([[9.0, 0] if word == wrong else [0, 1.0] for line in text for word in line.split()])
    def by_word_rightly(text): return by_word(text, None)
"""
BOARD = {"runtime": "command", "options": {"argv": ["sh", "board.sh", "{inputs}", "{outputs}"]}, "model": None}
DUMPS_NOTHING = {
    "argv": ["touch", "{outputs}/y.bin"],
    "format": "bin",
    "outputs": {"y": {"dtype": "float32", "shape": [-1]}},
}
TYPED = {"inputs": {"x": [1.2345678]}, "expected": {"y": [1.2345678]}}
TIGHT = {"mode": "tolerance", "atol": 1e-6}
TEXT = {"format": "text", "file": "t.tsv", "column": "text", "batch": 3}
NO_DUMP = {"y": {"file": "empty.bin", "dtype": "float32"}}
TWO_WRONG = {"actual": {"a": [1.1], "b": [9.0]}, "expected": {"a": [1.0], "b": [1.0]}}


def on(dataset, function, name, **keys):
    return {"name": name, "model": f"code.py:{function}", "dataset": dataset, **keys}


def entries(source):
    return {"format": "python", "source": f"code.py:{source}"}


def against(reference, name, **keys):
    return echoing("same", name, expected=None, reference=reference, **keys)


def known(name, *checks, **keys):
    return passing(name, **{**TWO_WRONG, **keys}, xfail={"reason": "known", "checks": list(checks)})


# (how it ends, the codes of its warnings, the case)
CASES = [
    # The wrong thing is compared.
    ("failed", "", against({"model": "code.py:hundredfold"}, "board-and-function", **BOARD)),
    ("failed", "unverified-device", against({"model": "neg.onnx"}, "board-and-graph", **BOARD, device="board")),
    ("passed", "", against({}, "board-twice", **BOARD)),
    (
        "failed",
        "",
        against(
            {"model": "code.py:counts"},
            "stateful-reference",
            inputs=None,
            dataset={"format": "arrays", "inputs": {"x": [5, 5]}},
            matrix={"threads": [1]},
        ),
    ),
    ("failed", "", on(entries("wrong_entries"), "same", "dataset-and-reference", reference={})),
    ("passed", "", on(entries("right_entries"), "same", "both-agree", reference={})),
    ("failed", "", on(entries("wrong_entries"), "same", "dataset-and-expected", expected={"y": [[1]]})),
    ("failed", "", {"name": "folder-and-reference", "discover": "folder", "reference": {"runtime": "onnx"}}),
    ("data", "", on(TEXT, "reads_text", "misspelt", preprocess="code.py:misspells", compare="range")),
    (
        "passed",
        "unused-input",
        on(
            TEXT,
            "reads_text",
            "misspelt-or-for-postprocess",
            preprocess="code.py:misspells",
            postprocess="code.py:passes_on",
            compare="range",
        ),
    ),
    (
        "passed",
        "",
        on(
            TEXT,
            "reads_text",
            "for-postprocess",
            preprocess="code.py:adds",
            postprocess="code.py:passes_on",
            compare="range",
        ),
    ),
    ("passed", "", on(TEXT, "reads_ids", "text-handed-on", preprocess="code.py:encodes", compare="range")),
    ("data", "", on({**TEXT, "column": ["text", "label"]}, "reads_text", "column-dropped", compare="range")),
    ("failed", "", echoing("bfloat16", "typed-digits", **TYPED, compare=TIGHT)),
    (
        "failed",
        "",
        echoing("bfloat16", "typed-constant", **{**TYPED, "expected": {"y": {"fill": 1.2345678}}}, compare=TIGHT),
    ),
    ("passed", "", echoing("bfloat16", "typed-by-dtype", **TYPED)),
    ("passed", "", echoing("bfloat16", "typed-exact", **TYPED, compare=["exact", {"mode": "ulp", "max_ulp": 0}])),
    (
        "passed",
        "",
        echoing("float16", "shortest", inputs={"x": [0.1]}, expected={"y": [0.1]}, compare={**TIGHT, "atol": 0}),
    ),
    ("failed", "same-file", passing("one-file", actual="y.txt", expected={"y": "link.txt"})),
    ("failed", "same-file", passing("and-a-hook", actual="y.txt", expected="y.txt", postprocess="code.py:passes_on")),
    (
        "passed",
        "",
        passing(
            "two-keys", actual={"y": {"file": "ab.npz", "key": "a"}}, expected={"y": {"file": "ab.npz", "key": "b"}}
        ),
    ),
    # Nothing is compared.
    ("data", "", passing("no-dump", actual=NO_DUMP, expected={"y": {"fill": 1}})),
    ("data", "", passing("no-dumps", actual=NO_DUMP, expected={"y": "also-empty.bin"})),
    (
        "data",
        "",
        passing("any-length", actual={"y": {**NO_DUMP["y"], "shape": [-1]}}, expected={"y": "also-empty.bin"}),
    ),
    ("data", "", against({}, "boards-dump-nothing", **{**BOARD, "options": DUMPS_NOTHING})),
    ("data", "", echoing("empty", expected={"y": {"fill": 1, "shape": [-1]}})),
    ("passed", "", passing("meant-to-be-empty", actual=NO_DUMP, expected={"y": {"fill": 1, "shape": [0]}})),
    ("data", "", against({"model": "code.py:no_outputs"}, "silent-reference", compare=["exact", "range"])),
    ("failed", "uncovered-output", echoing("spare_nan")),
    (
        "failed",
        "uncovered-output",
        echoing("spare_nan", "nan-matches-elsewhere", compare={"mode": "exact", "nonfinite": "match_all"}),
    ),
    ("failed", "", echoing("listed_nan", expected=None, benchmark={"iterations": 1})),
    ("passed", "", echoing("spare_nan", "unchecked", unchecked="sp*", compare=["exact", "range"])),
    ("passed", "", echoing("same", "unchecked-missing", expected={"output": [3, 4], "gone": [1]}, unchecked=["gone"])),
    ("passed", "", echoing("nan_if_long", unchecked=["spare"], benchmark={"iterations": 1, "shapes": [{"x": [5]}]})),
    ("data", "", echoing("same", "all-unchecked", unchecked=["*"])),
    (
        "data",
        "",
        echoing(
            "spare_nan",
            "check-of-unchecked",
            unchecked=["spare"],
            compare=["exact", {"mode": "range", "output": "spare"}],
        ),
    ),
    ("passed", "hidden-nan", echoing("nan_first", "nan-outside-region", compare={"mode": "exact", "region": "1:"})),
    ("failed", "", echoing("nan_first", "nan-before-postprocess", postprocess="code.py:hides")),
    (
        "failed",
        "uncovered-output",
        passing("expected-unread", actual={"y": [[0.5, 9]]}, expected={"y": [[0.5, 2]]}, labels=[1]),
    ),
    ("failed", "class-ids from-mode", passing("offset-unread", compare={"mode": "top_k", "label_offset": 1})),
    ("failed", "zeros-pass", passing("vacuous", compare={"mode": "tolerance", "atol": 9})),
    ("passed", "unused-labels", on({**TEXT, "label": "label"}, "reads_text", "labels-unread", compare="range")),
    ("failed", "unread-lines", {"name": "title", "actual": "lost.txt", "compare": "range"}),
    ("failed", "unread-lines", passing("title-and-constant", actual={"y": "lost.txt"}, expected={"y": {"fill": 3}})),
    ("failed", "unread-lines", echoing("same", "title-in-input", inputs="lost.txt", expected=None, reference={})),
    ("passed", "", passing("title-vouched-for", actual={"y": "lost.txt"}, expected={"y": [3, 3]})),
    ("passed", "", {"name": "header", "actual": "header.csv", "compare": "range"}),
    (
        "passed",
        "unused-option",
        echoing("", "output-not-written", **{**BOARD, "options": {**BOARD["options"], "outputs": {"z": {}}}}),
    ),
    # A known failure hides another.
    ("failed", "", known("one-known", "tolerance on a")),
    ("xfailed", "", known("both-known", "tolerance on a", "tolerance on b")),
    (
        "failed",
        "",
        known("repeat-unknown", "exact on a", compare=[{"mode": "exact", "output": "a"}] * 2, unchecked=["b"]),
    ),
    (
        "xfailed",
        "",
        known(
            "repeat-known",
            "exact on a",
            "exact on a #2",
            compare=[{"mode": "exact", "output": "a"}] * 2,
            unchecked=["b"],
        ),
    ),
    (
        "failed",
        "",
        known(
            "known-and-unjudged",
            "exact on a",
            compare=[{"mode": "exact", "output": "a"}, {"mode": "kl", "output": "b", "max": 1}],
        ),
    ),
    (
        "failed",
        "uncovered-output",
        echoing(
            "spare_nan", "known-and-nan", expected={"y": [3, 5]}, xfail={"reason": "r", "checks": "tolerance on y"}
        ),
    ),
    ("load", "", echoing("", "broken-import", model="m.tflite", if_unavailable="skip")),
    ("load", "", echoing("", "no-chmod", **{**BOARD, "options": {"argv": ["./board.sh"]}}, if_unavailable="skip")),
]
BY_WORD = {
    "reference": {"model": "code.py:by_word_rightly"},
    "compare": [{"mode": "kl", "max": 0.1, "scores": "logits"}, "exact"],
}


@pytest.fixture(scope="module")
def run(module_project):
    files = {
        "code.py": CODE,
        "board.sh": 'cp "$1/x.npy" "$2/y.npy"',
        "t.tsv": "text\tlabel\nalpha x y z\t0\nbravo\t0\ncharlie\t0\n",
        "y.txt": "3 4",
        "lost.txt": "ERROR: device lost\n3\n3\n",
        "header.csv": "a,b\n1,2\n3,4\n",
        "empty.bin": b"",
        "also-empty.bin": b"",
        "site/ai_edge_litert/__init__.py": "import a_library_that_it_needs",
        "folder/test_data_set_0/input_0.pb": onnx.numpy_helper.from_array(np.ones(2)).SerializeToString(),
        "folder/test_data_set_0/output_0.pb": onnx.numpy_helper.from_array(np.ones(2)).SerializeToString(),
    }
    for name, content in files.items():
        module_project.write(name, content)
    (module_project / "link.txt").symlink_to("y.txt")
    np.savez(module_project / "ab.npz", a=[3], b=[3])
    for name in ("neg.onnx", "folder/model.onnx"):
        save_onnx(module_project / name, "g (double[2] x) => (double[2] y) { y = Neg(x) }")
    rows = [on({**TEXT, "batch": batch}, "by_word", f"rows-{batch}", **BY_WORD) for batch in (1, 3)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(module_project / "site"), prepend=os.pathsep)  # Only the workers need it.
        return module_project.run([*(case for _, _, case in CASES), *rows])


@pytest.mark.parametrize(("end", "codes", "name"), [(end, codes, case["name"]) for end, codes, case in CASES])
def test_how_it_ends(run, end, codes, name):
    (case,) = [case for case in run.load()["cases"] if re.fullmatch(rf"{name}([/\[].*)?", case["id"])]
    assert run.ends[case["id"]] == end, case["message"]
    assert " ".join(re.search(r"\[([\w-]+)\]$", warning)[1] for warning in case["warnings"]) == codes


def test_a_failure_says_what_to_do(run):
    assert "no side declares 'maks'; did you mean 'mask'" in run["misspelt"]["message"]
    assert "against the dataset's own `expected`" in run["dataset-and-reference"]["message"]
    assert "got 1.23438, expected 1.23457" in run["typed-digits"]["message"]
    assert "tolerance on b is not among the checks" in run["one-known"]["message"]
    assert "`unchecked`" in run["spare_nan"]["message"]
    assert "ERROR: device lost" in run["title"]["warnings"][0]


def test_the_page_says_why_a_known_failure_is_red(run):
    assert '<p class="message">tolerance on b is not among the checks' in (run.folder / "summary.html").read_text()


def test_a_row_is_put_down_to_a_sample_only_where_that_is_certain(run):
    def blamed(name):
        by_row, by_element = (check["explanation"] for check in run[name]["checks"])
        return by_row["samples"][0]["row"], by_row["samples"][0]["text"], by_element["worst"][0]["sample"]

    assert blamed("rows-1") == (4, "bravo", None)
    assert blamed("rows-3") == (4, None, None)
