"""Each side's own inputs, state, fixed sizes and padding: one run, and how each of its cases must end."""

# ruff: noqa: E501 (a case a line)

import re

import numpy as np
import pytest
import tokenizers
import yaml
from PIL import Image

from models import save_onnx

CODE = """
    import numpy as np
    def same(x): return x
    def renamed(**inputs): return inputs["z"]
    def optional(z=None): return np.ones(2)
    def scale(x, factor): return x * factor
    def from_file(x, factor): return x * float(factor.read_text())
    def build(folder, number):
        (folder / "factor.txt").write_text(str(number))
        return folder / "factor.txt"
    def nested(x): return {"all": [x, [x + 1, x + 2]]}
    def flat(x): return {"a": x, "b": x + 1, "c": x + 2}
    def dotted(x): return {"all.0": x, "all.1.0": x + 1, "all.1.1": x + 3}
    def doubled(inputs): return {"x": inputs["x"] * 2}
    def with_typo(inputs): return {"x": inputs["x"], "typo": inputs["x"]}
    def total(x, h): return {"y": x + h, "next": x + h}
    def poisons_state(x, h): return {"y": x, "next": x * np.nan}
    def transposed(outputs, inputs): return outputs["y"].T
    def mean_of_batch(x): return x - x.mean(axis=0)
    def batch_size(x): return np.full(len(x), len(x))
    def sum_of_batch(x): return {"y": x, "sum": x.sum()}
    def ids(input_ids): return input_ids
    def vectors(input_ids): return input_ids[..., None]
    def positions(input_ids, position_ids): return position_ids
    def attention(input_ids): return {"scores": input_ids[:, None, :, None] * 1.0 * input_ids[:, None, None, :], "layers": [input_ids * 0.5]}
    def nan_in_padding(input_ids, attention_mask): return np.where(attention_mask, input_ids, np.nan)
    def wrong_last_token(input_ids): return np.where((input_ids == 3) & (len(input_ids) > 1), 4, input_ids)
    def wide(input_ids): return np.ones((len(input_ids), 5)) + np.eye(5)[4] * (len(input_ids) > 1)
    def other_total(x, h): return {"y": x + h, "hidden": x + h}
    def in_a_map(input_ids): return {"y": {"b": input_ids + 1, "a": input_ids.sum(axis=1)}}
    def adds_weights(inputs): return {**inputs, "w": np.float32([1, 2, 3])}
    def appends(x, seen):
        seen.append(x)
        return x * len(seen)
    def matrix(x): return x
"""
HALVES = "g (float[2,3] x) => (float[2,3] y) { y = Neg(x) }"
TEXT_INPUTS = "int64[N,{0}] input_ids, int64[N,{0}] attention_mask"
GRAPHS = {
    "source": "g (float[2] a, float[2] b, int64 rate) => (float[2] y) { y = Sub(a, b) }",
    "ported": "g (float[2] in_1, float[2] in_0) => (float[2] y) { y = Sub(in_0, in_1) }",
    "nchw": "g (float[N,3,2,4] x) => (float[N,3,2,4] y) { y = Neg(x) }",
    "nhwc": "g (double[1,2,4,3] image) => (float[1,3,2,4] z) {c=Cast<to=1>(image) t=Transpose<perm=[0,3,1,2]>(c) z=Neg(t)}",
    "bytes": "g (uint8[N,3,2,4] image) => (float[N,3,2,4] y) { c = Cast<to=1>(image) y = Div(c, range) }",
    "grey": "g (float[1,2,4] x) => (float[1,2,4] y) { y = Identity(x) }",
    "fixed": HALVES,
    "open": HALVES.replace("[2,", "[N,"),
    "pools": "g (float[2,3] x) => (float[1,3] y) { y = ReduceSum(x, zero) }",
    "layers": "g (float[2,3] x) => (float[2,2,3] y) { a = Unsqueeze(x, zero) b = Neg(a) y = Concat<axis=0>(a, b) }",
    "weighted": "g (float[N,3] x, float[3] w) => (float[N,3] y) { y = Mul(x, w) }",
    "columns": "g (float[2,3] x) => (float[3,2] y) { n = Neg(x) y = Transpose(n) }",
    "streams": "g (float[N,1] x, float[1,?,1] h) => (float[N,1] y, float[1,?,1] next) {next=Add(x,h) y=Squeeze(next,zero)}",
    "roots": "g (float[N,1] x, float[1,?,1] h) => (float[N,1] y, float[1,?,1] next) {s=Add(x,h) next=Sqrt(s) y=Identity(x)}",
    "grows": "g (float[1,1] x, float[P,1] past) => (float[1,1] y, float[Q,1] now) {now=Concat<axis=0>(past,x) y=ReduceMin(now)}",
    "words": "g (string[N,1] sentence) => (string[N,1] y) { y = Identity(sentence) }",
    "zipmap": "g (float[N,3] x) => (seq(map(int64,float)) p) { p = ai.onnx.ml.ZipMap<classlabels_int64s=[2,9,10]>(x) }",
    **{
        f"length{size}": f"g ({TEXT_INPUTS.format(size)}) => (int64[N,{size}] y) {{ y = Identity(input_ids) }}"
        for size in (4, 6, 8)
    },
}
WEIGHTS = {"zero": np.array([0]), "range": np.float32(-255)}
ROWS = np.arange(1, 16, dtype="f4").reshape(5, 3)
PORTED = {
    "model": "ported.onnx",
    "reference": {"model": "source.onnx"},
    "inputs": {"a": [1, 2], "b": [5, 9], "rate": 1},
}
MAPPED = {**PORTED, "feed": {"in_0": "a", "in_1": "b"}}
LAYOUT = {"model": "nhwc.onnx", "reference": {"model": "nchw.onnx"}}
MOVED = {"image": {"from": "x", "transpose": [0, 2, 3, 1], "dtype": "float64"}}
PICTURES = {"format": "images", "folder": "images"}
X = {"inputs": {"x": [1.0, 2.0]}}


def code(function, against=None, **keys):
    reference = {"reference": {"model": f"code.py:{against}"}} if against else {}
    return {"model": f"code.py:{function}", **reference, **keys}


def rows(batch, **keys):
    return {"format": "arrays", "inputs": {"x": "rows.npy"}, "batch": batch, **keys}


def stream(*totals, batch=1):
    values = [[1.0], [2.0], [4.0]]
    return {"format": "arrays", "inputs": {"x": values}, "expected": {"y": [[each] for each in totals]}, "batch": batch}


def text(tokenizer="vocab.txt", batch=3, **keys):
    return {"format": "text", "file": "t.tsv", "column": "text", "tokenizer": tokenizer, "batch": batch, **keys}


ALONE = {"reference": {"batch": 1}}
# A name → how it ends, the codes of its warnings, words of its message, and its keys.
CASES = {
    "mapped": ("passed", "", "", MAPPED),
    "crossed": ("failed", "", "", {**PORTED, "feed": {"in_0": "b", "in_1": "a"}}),
    "unmapped": ("data", "", "the reference takes  a: float32", PORTED),
    "unmapped-advice": ("data", "", "`feed: {in_1: b, in_0: a}`", PORTED),
    "reference-unmapped": ("data", "", "in `reference`", {**PORTED, "model": "source.onnx", "reference": {"model": "ported.onnx"}}),
    "no-such-input": ("data", "", "did you mean 'in_", {**PORTED, "feed": {"in_2": "a"}}),
    "no-such-data": ("data", "", "`feed` gives 'in_1' the data 'c'", {**PORTED, "feed": {"in_0": "a", "in_1": "c"}}),
    "stray": ("data", "", "no side declares 'typo'", {**MAPPED, "inputs": {**PORTED["inputs"], "typo": 1}}),
    "feed-inherited": ("passed", "", "", {**MAPPED, "reference": {}, "inputs": {"a": [1, 2], "b": [5, 9]}}),
    "layout": ("passed", "", "", {**LAYOUT, "feed": MOVED, "inputs": {"x": {"random": "normal"}}}),
    "layout-of-pictures": ("passed", "", "", {**LAYOUT, "feed": MOVED, "dataset": PICTURES}),
    "layout-advice": ("data", "", "from: x, transpose: [0, 2, 3, 1], dtype: float64", {**LAYOUT, "inputs": {"x": "nchw.npy"}}),
    "bytes-for-one-side": ("passed", "", "", {"model": "nchw.onnx", "reference": {"model": "bytes.onnx"}, "dataset": PICTURES}),
    "grey": ("passed", "", "", {"model": "grey.onnx", "dataset": {**PICTURES, "channels": "L"}, "compare": "range"}),
    "lone-typo": ("data", "", "feed", code("same", inputs={"z": [1]}, expected={"y": [1]})),
    "any-keyword": ("passed", "", "", code("renamed", "same", feed={"z": "x"}, **X)),
    "fed-nothing": ("failed", "unused-input", "", code("same", "optional", **X)),
    "own-hook": ("passed", "", "", code("scale", options={"args": {"factor": 2}}, reference={"model": "code.py:same", "options": {}, "preprocess": "code.py:doubled"}, **X)),
    "own-hook-replaces": ("passed", "", "", code("same", preprocess="code.py:doubled", reference={"preprocess": "code.py:doubled"}, **X)),
    "no-hook": ("failed", "", "", code("same", preprocess="code.py:doubled", reference={"preprocess": None}, **X)),
    "own-hook-typo": ("data", "", "'typo'", code("same", reference={"preprocess": "code.py:with_typo"}, **X)),
    "built-arg": ("passed", "", "", code("from_file", options={"args": {"factor": {"build": "code.py:build", "args": {"number": 3}}}}, expected={"y": [3, 6]}, **X)),
    "unknown-arg": ("load", "", "`args` names 'factor'", code("same", options={"args": {"factor": 2}}, compare="range", **X)),
    "flattened": ("passed", "", "", code("flat", "nested", rename={"a": "all.0", "b": "all.1.0", "c": "all.1.1"}, **X)),
    "nested": ("passed", "", "", code("nested", "flat", rename={"all.0": "a", "all.1.0": "b", "all.1.1": "c"}, **X)),
    "item-lost": ("failed", "uncovered-output", "'all.1' is missing", code("flat", "nested", rename={"a": "all.0"}, **X)),
    "dotted": ("failed", "", "on all.1.1", code("dotted", "nested", **X)),
    "maps-and-matrix": ("passed", "", "", {"model": "zipmap.onnx", "reference": {"model": "code.py:matrix"}, "dataset": rows(2), "compare": "exact"}),
    "maps-alone": ("passed", "", "", {"model": "zipmap.onnx", "dataset": rows(2), **ALONE}),
    "carried": ("passed", "", "", code("total", state={"h": "next"}, dataset=stream(1, 3, 7))),
    "carried-again": ("passed", "", "", code("total", state={"h": "next"}, dataset=stream(1, 3, 7))),
    "state-holds-nan": ("failed", "", "NaN", code("poisons_state", state={"h": "next"}, dataset=stream(1, 2, 4))),
    "no-such-output": ("data", "", "did you mean 'next'", code("total", state={"h": "nxt"}, dataset=stream(1, 3, 7))),
    "data-for-state": ("data", "", "`state` feeds 'h'", code("total", state={"h": "next"}, inputs={"x": [1], "h": [1]}, compare="range")),
    "parallel-streams": ("passed", "", "", {"model": "streams.onnx", "state": {"h": "next"}, "dataset": stream(1, 2, 5, batch=2)}),
    "nan-in-a-filled-state": ("failed", "", "NaN", {"model": "roots.onnx", "state": {"h": "next"}, "dataset": {**stream(1, 2, -4, batch=2), "inputs": {"x": [[1], [2], [-4]]}}}),
    "growing-state": ("data", "", "shape", {"model": "grows.onnx", "state": {"past": "now"}, "dataset": stream(1, 1, 1)}),
    "growing-from-empty": ("passed", "", "", {"model": "grows.onnx", "state": {"past": {"from": "now", "shape": [0, 1]}}, "dataset": stream(1, 1, 1)}),
    "nothing-to-keep": ("failed", "unused-key", "", {"model": "open.onnx", "state": "keep", "dataset": rows(2), "compare": "range"}),
    "cannot-reset": ("failed", "unused-key", "", code("same", state="reset", dataset=stream(1, 2, 4))),
    "filled": ("passed", "", "15 values", {"model": "fixed.onnx", "dataset": rows(2), "expected": "negated.npy"}),
    "filled-reference": ("passed", "", "15 values", {"model": "open.onnx", "dataset": rows(3), "reference": {"model": "fixed.onnx", "batch": 2}}),
    "filled-alone": ("passed", "", "15 values", {"model": "fixed.onnx", "dataset": rows(2), **ALONE}),
    "filled-then-hook": ("passed", "", "15 values", {"model": "columns.onnx", "dataset": rows(2), "postprocess": "code.py:transposed", "expected": "negated.npy"}),
    "filler-mixed-in": ("data", "", "filler can't be cut", {"model": "pools.onnx", "dataset": rows(2), "compare": "range"}),
    "filler-on-another-axis": ("data", "", "filler can't be cut", {"model": "layers.onnx", "dataset": rows(2), "compare": "range"}),
    "constant-as-long-as-the-batch": ("passed", "", "15 values", {"model": "weighted.onnx", "preprocess": "code.py:adds_weights", "dataset": rows(3), **ALONE}),
    "states-of-other-names": ("passed", "uncovered-output", "", code("total", state={"h": "next"}, dataset=rows(1), reference={"model": "code.py:other_total", "state": {"h": "hidden"}})),
    "state-with-no-next-batch": ("failed", "uncovered-output", "", code("total", state={"h": "next"}, expected={"y": [1, 2]}, **X)),
    "padding-in-a-map": ("passed", "", "15 values", code("in_a_map", dataset=text(), **ALONE)),
    "args-stay-as-stated": ("passed", "", "", code("appends", options={"args": {"seen": []}}, dataset=stream(1, 2, 4))),
    "ignored": ("passed", "", "", code("same", inputs={"x": [[0.5, 1], [9, 0]]}, expected={"y": [[0.5, 1], [0, 0]]}, labels=[1, -100], compare={"mode": "exact", "ignore": -100})),
    "other-batch": ("data", "", "`batch: 2` in `dataset`", {"model": "fixed.onnx", "dataset": rows(1), "compare": "range"}),
    "batch-leaks": ("failed", "", "", code("mean_of_batch", dataset=rows(2), **ALONE)),
    "larger-batches": ("failed", "", "4 of 5", code("batch_size", dataset=rows(2), reference={"batch": 3})),
    "larger-batches-agree": ("passed", "", "15 values", code("same", dataset=rows(2), reference={"batch": 99})),
    "surplus-labels": ("data", "", "6 samples", code("same", dataset=rows(2), reference={"batch": 99}, labels=[2] * 6, compare="top_k")),
    "same-batches": ("failed", "unused-key", "", code("same", dataset=rows(1), **ALONE)),
    "unjoinable": ("data", "", "no row for each sample", code("sum_of_batch", dataset=rows(2), **ALONE)),
    "unjoinable-unchecked": ("passed", "", "", code("sum_of_batch", dataset=rows(2), unchecked=["sum"], **ALONE)),
    "padding-left-out": ("passed", "", "12 values", code("ids", dataset=text(), **ALONE)),
    "padding-left-out-of-larger": ("passed", "", "12 values", code("vectors", dataset=text(batch=2), reference={"batch": 3})),
    "padded-on-the-left": ("passed", "", "", code("positions", dataset=text("left.json"), **ALONE)),
    "two-token-axes": ("passed", "", "50 values", code("attention", dataset=text(), **ALONE)),
    "last-token-is-judged": ("failed", "", "3 of 12", code("wrong_last_token", dataset=text(), **ALONE)),
    "as-wide-as-it-is-long": ("failed", "", "3 of 15", code("wide", dataset=text(), **ALONE)),
    "nan-in-padding": ("passed", "hidden-nan", "", code("nan_in_padding", dataset=text(), **ALONE)),
    "fixed-length": ("passed", "", "24 values", {"model": "length8.onnx", "dataset": text(), "reference": {"model": "code.py:ids"}}),
    "fixed-reference": ("passed", "", "24 values", code("ids", dataset=text(), reference={"model": "length8.onnx"})),
    "two-lengths": ("passed", "", "", {"model": "length8.onnx", "dataset": text(), "reference": {"model": "length6.onnx"}}),
    "too-long": ("data", "", "`max_length: 4`", {"model": "length4.onnx", "dataset": text(), "compare": "range"}),
    "column-of-text": ("passed", "", "", {"model": "words.onnx", "dataset": text(None), "expected": {"y": [["good"], ["very very bad"], ["very good"]]}}),
    "no-pad-token": ("passed", "no-pad-token", "", code("ids", dataset=text("plain.json"), compare="range")),
    "nothing-padded": ("passed", "", "", code("ids", dataset=text("plain.json", batch=1), compare="range")),
    "pad-token": ("passed", "", "", code("ids", dataset=text("plain.json", pad_token="bad"), expected={"y": [[1, 2, 2], [3, 3, 2], [3, 1, 2]]})),
    "unknown-pad-token": ("data", "", "`pad_token`", code("ids", dataset=text("plain.json", pad_token="?"), compare="range")),
    "masked": ("passed", "", "", code("ids", dataset=text("plain.json"), compare={"mode": "range", "min": 1, "mask": "attention_mask"})),
    "mask-that-no-side-takes": ("passed", "", "1 value", code("same", inputs={"x": [1, 2], "m": [1, 0]}, expected={"y": [1, 5]}, compare={"mode": "exact", "mask": "m"})),
    "all-masked": ("data", "", "nothing is judged", code("same", inputs={"x": [0, 0]}, expected={"y": [1, 5]}, compare={"mode": "exact", "mask": "x"})),
    "no-such-mask": ("data", "", "`mask` names 'm'", code("same", compare={"mode": "range", "mask": "m"}, **X)),
}  # fmt: skip


def write_files(project):
    project.write("code.py", CODE)
    for name, graph in GRAPHS.items():
        weights = {key: value for key, value in WEIGHTS.items() if key in graph}
        save_onnx(project / f"{name}.onnx", graph, weights, '"": 21, "ai.onnx.ml": 3')
    for name, values in {"rows": ROWS, "negated": -ROWS, "nchw": np.ones((1, 3, 2, 4), "f4")}.items():
        np.save(project / f"{name}.npy", values)
    (project / "images").mkdir()
    Image.fromarray(np.arange(0, 240, 10, "u1").reshape(2, 4, 3)).save(project / "images/a.png")
    project.write("t.tsv", "text\ngood\nvery very bad\nvery good\n")
    project.write("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\nbad\nvery\n")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"!": 0, "good": 1, "bad": 2, "very": 3}, "!"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(project / "plain.json"))
    tokenizer.enable_padding(direction="left", pad_id=2, pad_token="bad")
    tokenizer.save(str(project / "left.json"))


@pytest.fixture(scope="module")
def run(module_project):
    write_files(module_project)
    return module_project.run([{"name": name, **keys} for name, (*_, keys) in CASES.items()], "-j", 1)


@pytest.mark.parametrize("name", CASES)
def test_how_it_ends(run, name):
    end, codes, words, _ = CASES[name]
    case = run[name]
    said = "\n".join([case["message"], *(check["message"] for check in case["checks"])])
    warned = " ".join(sorted({re.search(r"\[([\w-]+)\]$", each)[1] for each in case["warnings"]}))
    assert (run.ends[name], warned) == (end, codes), said
    assert words in said


def test_analyses_and_recording_feed_each_side_as_a_run_does(run, module_project):
    names = "mapped", "carried", "padding-left-out", "filled-alone", "maps-and-matrix", "ignored"
    selected = [word for name in names for word in ("-k", name)]
    audited = module_project.cli("audit", "suite.yaml", *selected, out="analysis")
    assert [case["missed"] for case in audited.load("audit.json")["cases"] if case["id"] == "padding-left-out"] == [[]]
    assert audited.code == 0, audited.stdout
    calibrated = module_project.cli("calibrate", "suite.yaml", *selected, out="analysis").load("calibrate.json")
    assert [case.get("verdict") for case in calibrated["cases"]] == ["ok"] * 6, calibrated

    cases = [
        {"name": "filled", "model": "fixed.onnx", "dataset": rows(2), "expected": "filled.npz"},
        {"name": "maps", "model": "zipmap.onnx", "dataset": rows(2), "expected": "maps.npz", "compare": "exact"},
        {"name": "streams", **CASES["parallel-streams"][3], "dataset": {**stream(), "expected": "streams.npz"}},
    ]
    module_project.write("recorded.yaml", cases)
    assert module_project.cli("record", "recorded.yaml").code == 0
    assert np.array_equal(np.load(module_project / "filled.npz")["y"], -ROWS)
    assert np.load(module_project / "maps.npz")["p"].dtype == "f4"
    assert np.load(module_project / "streams.npz")["y"].tolist() == [[1], [3], [7]]


def test_locate_gives_both_graphs_the_batch_size_that_one_has_fixed(project):
    graph = "g (float[{0},3] x) => (float[{0},3] y) {{ a = {1}(x) y = Neg(a) }}"
    save_onnx(project / "open.onnx", graph.format("N", "Relu"))
    save_onnx(project / "fixed.onnx", graph.format(2, "Abs"))
    np.save(project / "rows.npy", ROWS * np.float32([[1], [1], [-1], [1], [1]]))
    case = {"name": "a", "model": "open.onnx", "reference": {"model": "fixed.onnx", "batch": 2}, "dataset": rows(3)}
    project.write("suite.yaml", [case])
    assert project.cli("locate", "suite.yaml", out="out").load("locate.json")["culprit"]["tensor"] == "a"


def test_a_reproducer_feeds_each_side_by_its_own_names(run, module_project):
    assert module_project.cli("locate", "suite.yaml", "-k", "crossed", out="located").code == 1
    assert list(module_project.cli("run", "located/repro/suite.yaml", out="repro").ends.values()) == ["failed"]


def test_init_matches_inputs_and_outputs_and_marks_its_guesses(project):
    source = "g (float[N,3,2,4] pixels, float[N,2] a, float[N,2] b, int64 rate) => (float[N,3,2,4] map, float[N,2] gap)"
    save_onnx(project / "source.onnx", source + "{ map = Neg(pixels) gap = Sub(a, b) }")
    ported = "g (float[2,2] args_2, float[2,2] args_1, double[2,2,4,3] args_0) => (float[2,2] o_1, float[2,3,2,4] o_0)"
    body = "{ c = Cast<to=1>(args_0) t = Transpose<perm=[0,3,1,2]>(c) o_0 = Neg(t) o_1 = Sub(args_1, args_2) }"
    save_onnx(project / "ported.onnx", ported + body)
    suite = project.cli("init", "ported.onnx", "--reference", "source.onnx").stdout
    defaults = yaml.safe_load(suite)["defaults"]
    assert defaults["feed"] == {"args_0": {**MOVED["image"], "from": "pixels"}, "args_1": "a", "args_2": "b"}
    assert defaults["rename"] == {"o_0": "map", "o_1": "gap"}
    assert "args_1: a  # a guess, by order" in suite
    assert project.run(suite, "--strict").code == 0
