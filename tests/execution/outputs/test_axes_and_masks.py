"""No axis is taken for the samples' or the tokens' because of its size, and masks are read as they are meant."""

# ruff: noqa: E501 (a case a line)

import numpy as np
import pytest
import tokenizers

from models import save_onnx

CODE = """
    import numpy as np
    def junk(ids, mask): return np.where(mask, ids, 99).astype("f4")
    def pooled(input_ids): return np.ones((len(input_ids), 4))
    def pooled_wrong(input_ids): return np.where(np.arange(4) < (input_ids != 0).sum(1, keepdims=True), 1.0, 99)
    def views(input_ids): return pooled(input_ids)[..., None] * [1, 2]
    def views_wrong(input_ids): return pooled_wrong(input_ids)[..., None] * [1, 2]
    def by_token(input_ids): return input_ids.astype("f4")
    def by_token_junk(input_ids): return junk(input_ids, input_ids != 0)
    def square(input_ids): return (input_ids[:, None, :] * np.arange(1, 5)[:, None]).astype("f4")
    def square_junk(input_ids): return junk(square(input_ids), input_ids[:, None, :] != 0)
    def square_wrong(input_ids): return square(input_ids) + (np.arange(4)[:, None] == 3) * (input_ids[:, None, :] == 1) * (input_ids[:, 1:2, None] == 0)
    def logits(input_ids): return 3 * np.eye(8)[input_ids].transpose(0, 2, 1)
    def other_logits(input_ids): return logits(input_ids * 2)
    def forgets(input_ids, **masks): return input_ids.mean(axis=1)
    def minds(input_ids, **masks): return input_ids.sum(axis=1) / (input_ids != 0).sum(axis=1)
    def adds_mask(input_ids, attention_mask): return (input_ids * (attention_mask == 0)).sum(axis=1) / (attention_mask == 0).sum(axis=1)
    def fed(input_ids, attention_mask): return forgets(input_ids)
    def to_additive(inputs): return {"input_ids": inputs["input_ids"], "attention_mask": (1.0 - inputs["attention_mask"]) * -1e9}
    def needs_four(input_ids): return by_token_junk(input_ids) + np.zeros(input_ids.shape[1] - 4, "f4").sum()
    def squeezes(input_ids): return by_token_junk(input_ids).squeeze()
    def time_major(input_ids): return np.stack([input_ids.T, -input_ids.T], axis=2)
    def time_major_wrong(input_ids): return time_major(input_ids) + (input_ids.T == 2)[..., None]
    def mean_over_time(x, attention_mask): return x.mean(axis=2)
    def masked_mean(x, attention_mask): return x.sum(axis=2) / attention_mask.sum(axis=1)[:, None]
    def on_the_left(inputs): return {"input_ids": inputs["input_ids"][:, ::-1]}
    def keeps_types(inputs): return on_the_left(inputs) | {"token_type_ids": inputs["token_type_ids"]}
    def wrong_a(input_ids): return by_token(input_ids) + (input_ids.sum(1, keepdims=True) == 1) * (input_ids == 1)
    def both(input_ids): return {"pooled": pooled(input_ids), "vectors": views(input_ids)}
    def exported(x): return {"output_0": x * 0 + 1, "output_1": x, "z": x}
    def source(x): return {"logits": x, "z": x}
    def same(x): return x
    def with_nan(x): return {"y": x, "raw": x * np.nan}
    def with_other_nan(x): return {"y": x, "extra": x * np.nan}
    def as_it_is(outputs, inputs): return outputs
    def total(x, h): return {"y": x + h, "next": x + h}
"""
TAGGED = {"format": "conll", "file": "t.conll", "tokenizer": "words.json", "classes": ["O", "B-X"], "batch": 2}
TEXTS = {"format": "text", "file": "t.tsv", "column": "text", "tokenizer": "words.json", "batch": 2}
CORPUS = {"format": "corpus", "file": "t.txt", "tokenizer": "words.json", "window": 4, "batch": 2}
IDS, MASK = [[7, 8, 9], [7, 0, 0], [5, 6, 4], [3, 2, 1]], np.array([[1, 1, 1], [1, 0, 0], [1, 1, 1], [1, 1, 1]])
ADDITIVE = ((1 - MASK) * -10_000).tolist()
ROWS = {"format": "arrays", "inputs": {"x": [[1.0, 2], [3, 5], [7, 4]]}, "batch": 2}


def against(model, reference, dataset=TAGGED, **keys):
    return {
        "model": f"code.py:{model}",
        "reference": {"model": f"code.py:{reference}"},
        "dataset": dataset,
        "compare": "exact",
        **keys,
    }


def alone(model, feed=None, **masks):
    dataset = {"format": "arrays", "inputs": {"input_ids": IDS, **masks}, "batch": 2}
    return {"model": f"code.py:{model}", "feed": feed, "reference": {"batch": 1}, "dataset": dataset}


def masked(mask, actual, expected, **keys):
    dataset = {"format": "arrays", "inputs": {"x": actual, "m": mask}, "expected": {"y": expected}}
    return {"model": "code.py:same", "dataset": dataset, "compare": {"mode": "exact", "mask": "m"}, **keys}


def fixed(model, reference):
    return {
        "model": f"{model}.onnx",
        "reference": {"model": f"{reference}.onnx"},
        "dataset": TAGGED,
        "compare": "exact",
    }


ONE_A_TEXT = {"compare": {"mode": "mae", "max": 0, "mask": "keep"}, "preprocess": "hooks.py:keep_all"}
BY_MASK = {"mode": "exact", "mask": "attention_mask"}
FRAMES = {"x": [[row, row] for row in IDS], "attention_mask": MASK.tolist()}
CHANNELS_FIRST = {"dataset": {"format": "arrays", "inputs": FRAMES, "batch": 2}, "reference": {"batch": 1}}
# A name → how it ends, words of its messages, and its keys.
CASES = {
    "pooled": ("passed", "8 values", against("pooled", "pooled")),
    "pooled-wrong": ("failed", "3 of 8", against("pooled_wrong", "pooled")),
    "views-wrong": ("failed", "6 of 16", against("views_wrong", "views")),
    "by-token": ("passed", "5 values", against("by_token_junk", "by_token")),
    "tokens-last": ("passed", "20 values", against("square_junk", "square")),
    "tokens-last-wrong": ("failed", "1 of 20", against("square_wrong", "square")),
    "fixed-scores": ("passed", "10 values", fixed("scores_junk", "scores")),
    "fixed-unknown": ("failed", "3 of 8", fixed("ids_junk", "ids")),
    "fixed-and-open": ("passed", "5 values", {**fixed("ids_junk", "ids"), "reference": {"model": "code.py:by_token"}}),
    "kl-on-axis-1": ("failed", "", against("other_logits", "logits", CORPUS, compare={"mode": "kl", "axis": 1, "max_mean": 1.5})),
    "metric-joins-masks": ("passed", "0 on 2", against("by_token_junk", "by_token", TEXTS, **ONE_A_TEXT) | {"reference": {"model": "code.py:by_token", "batch": 1}}),
    "mask-through-feed": ("failed", "", alone("fed", {"attention_mask": "valid"}, valid=MASK.tolist())),
    "mask-by-another-name": ("failed", "1 of 4", alone("forgets", input_mask=MASK.tolist())),
    "mask-by-another-name-minded": ("passed", "", alone("minds", input_mask=MASK.tolist())),
    "additive-forgotten": ("failed", "1 of 4", alone("forgets", attention_mask=ADDITIVE)),
    "additive-minded": ("passed", "4 values", alone("adds_mask", attention_mask=ADDITIVE)),
    "additive-padded-anew": ("passed", "", {"model": "code.py:adds_mask", "dataset": {**TEXTS, "batch": 1}, "preprocess": "code.py:to_additive", "reference": {"batch": 2}}),
    "inverted-mask": ("failed", "'padding_mask' seems to mark", alone("forgets", padding_mask=(1 - MASK).tolist())),
    "mask-of-four-axes": ("failed", "'attention_mask' seems to mark", alone("forgets", attention_mask=MASK[:, None, None].tolist())),
    "nameless-mask": ("failed", "'valid' seems to mark", alone("forgets", valid=MASK.tolist())),
    "lengths": ("failed", "'lengths' seems to mark", alone("forgets", lengths=[3, 1, 3, 3])),
    "lengths-with-a-mask": ("failed", "1 of 4", alone("forgets", lengths=[3, 1, 3, 3], attention_mask=MASK.tolist())),
    "types-are-no-mask": ("passed", "", alone("minds", input_ids=[[7, 8, 9], [7, 3, 2], [5, 6, 4], [3, 2, 1]], token_type_ids=[[0, 1, 1], [0, 0, 0], [0, 0, 1], [0, 0, 1]])),
    "check-additive": ("passed", "5 values", masked([[0, 0, -1e4], [0, 0, 0]], [[1, 2, 9], [3, 4, 5]], [[1, 2, 0], [3, 4, 5]])),
    "check-additive-wrong": ("failed", "1 of 5", masked([[0, 0, -1e4], [0, 0, 0]], [[1, 2, 0], [3, 4, 9]], [[1, 2, 0], [3, 4, 5]])),
    "check-additive-late": ("data", "make it 1 where", masked([[0, 0, 0], [0, 0, -1e4]], [[3, 4, 9], [1, 2, 0]], [[3, 4, 5], [1, 2, 0]])),
    "check-unclear": ("data", "make it 1 where", masked([[0, 0, -1]], [[9, 9, 5]], [[1, 1, 5]])),
    "length-of-the-extra-call": ("passed", "9 values", against("by_token_junk", "by_token", {**TAGGED, "file": "later.conll"})),
    "refuses-short-texts": ("passed", "5 values", against("needs_four", "by_token")),
    "squeezes": ("passed", "5 values", against("squeezes", "by_token")),
    "time-major": ("failed", "2 of 8", against("time_major_wrong", "time_major", {**TAGGED, "file": "square.conll"})),
    "hook-moves-padding": ("failed", "1 of 8", against("wrong_a", "by_token", preprocess="code.py:on_the_left")),
    "hook-moves-all-but-types": ("failed", "1 of 8", against("wrong_a", "by_token", preprocess="code.py:keeps_types")),
    "mask-on-pooled": ("data", "no axis counts those", against("pooled_wrong", "pooled", TEXTS, compare=BY_MASK)),
    "mask-on-tokens-last": ("failed", "1 of 20", against("square_wrong", "square", TEXTS, compare=BY_MASK)),
    "mask-on-what-may-be-pooled": ("data", "may be pooled", against("both", "both", TEXTS, compare=BY_MASK, state="keep") | {"reference": {}}),
    "channels-first-input": ("failed", "", {**CHANNELS_FIRST, "model": "code.py:mean_over_time"}),
    "channels-first-input-minded": ("passed", "", {**CHANNELS_FIRST, "model": "code.py:masked_mean"}),
    "ones-before-the-mask": ("failed", "1 of 4", alone("forgets", loss_mask=[[1] * 3] * 4, input_mask=MASK.tolist())),
    "ones-beside-lengths": ("failed", "'lengths' seems to mark", alone("forgets", loss_mask=[[1] * 3] * 4, lengths=[3, 1, 3, 3])),
    "no-mask-at-all": ("failed", "'input_ids' seems to mark", alone("forgets")),
    "glob-spares-the-renamed": ("failed", "on logits", against("exported", "source", ROWS, rename={"output_0": "logits"}, unchecked=["output_*"])),
    "no-sample-axis": ("data", "filler can't be cut", {"model": "range.onnx", "reference": {}, "dataset": ROWS}),
    "renamed-and-unchecked": ("passed", "", against("with_nan", "with_other_nan", ROWS, rename={"raw": "extra"}, unchecked=["raw"], postprocess="code.py:as_it_is")),
    "unchecked-by-its-new-name": ("passed", "", against("with_nan", "with_other_nan", ROWS, rename={"raw": "extra"}, unchecked=["extra"], postprocess="code.py:as_it_is")),
}  # fmt: skip


def write_files(project):
    project.write("code.py", CODE)
    project.write("hooks.py", 'def keep_all(x): return {"input_ids": x["input_ids"], "attention_mask": x["attention_mask"], "keep": x["input_ids"][:, 0]}')  # fmt: skip
    project.write("t.conll", "a O\nb B-X\nc O\nb O\n\na B-X\n")
    project.write("later.conll", "a O\nb O\nc O\nb O\n\na O\n\na O\nb O\nc O\n\na O\n")
    project.write("square.conll", "a O\nb O\n\na O\n")
    project.write("t.tsv", "text\na b c b\na\n")
    project.write("t.txt", "a b c a b")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0, "a": 1, "b": 2, "c": 3}, "a"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(project / "words.json"))
    ids, junk = "v = Cast<to=1>(input_ids)", "c = Cast<to=1>(input_ids) b = Cast<to=9>(c) v = Where(b, c, nine)"
    for name, start in {"": ids, "_junk": junk}.items():
        weights = {"nine": np.float32(9), "last": np.array([2]), "two": np.float32([1, 2])}
        save_onnx(project / f"ids{name}.onnx", f"g (int64[N,4] input_ids) => (float[N,4] v) {{ {start} }}", weights)
        scores = f"g (int64[N,4] input_ids) => (float[N,4,2] y) {{ {start} u = Unsqueeze(v, last) y = Mul(u, two) }}"
        save_onnx(project / f"scores{name}.onnx", scores, weights)
    ends = "low = ReduceMin(x) high = ReduceMax(x) y = Concat<axis=0>(low, high)"
    save_onnx(project / "range.onnx", f"g (float[2,2] x) => (float[2,1] y) {{ {ends} }}")


@pytest.fixture(scope="module")
def run(module_project):
    write_files(module_project)
    return module_project.run([{"name": name, **keys} for name, (*_, keys) in CASES.items()], "-j", 1)


@pytest.mark.parametrize("name", CASES)
def test_how_it_ends(run, name):
    end, words, _ = CASES[name]
    said = "\n".join([run[name]["message"], *(check["message"] for check in run[name]["checks"])])
    assert run.ends[name] == end, said
    assert words in said


def test_kl_on_axis_1_counts_only_a_corpuss_real_tokens(run):
    top, rest = np.exp(3) / (np.exp(3) + 7), 1 / (np.exp(3) + 7)
    assert run.metrics("kl-on-axis-1")["mean_kl"] == pytest.approx(3 * (top - rest))


@pytest.mark.parametrize("state", [{"h": "next"}, "keep"])
def test_state_cannot_be_regrouped(project, state):
    run = project.run([{"name": "a", "model": "m.py:f", "state": state, "dataset": ROWS, "reference": {"batch": 1}}])
    assert run.code == 2
    assert "other streams" in run.stderr
