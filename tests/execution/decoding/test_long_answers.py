"""Logits that are too large for memory are judged from disk, a piece at a time, with the same results."""

import numpy as np
import onnx
import pytest
from scipy.special import rel_entr, softmax

WIDTH, STEPS, STOP, BROKEN = 40_000, 30, 120, 25
# The next token is always one higher. So the prompts' answers have 30, 8 and 30 steps.
MODELS = f"""
    import numpy as np
    SCORES = np.random.default_rng(0).standard_normal({WIDTH}, np.float32)
    SCORES[0] = 9
    def right(input_ids): return {{"logits": np.stack([np.roll(SCORES, ids[-1] + 1) for ids in input_ids])}}
    def shares(input_ids): return {{"logits": (x := np.exp(right(input_ids)["logits"])) / x.sum(1, keepdims=True)}}
    def wrong(input_ids):
        logits = right(input_ids)["logits"]
        logits[input_ids[:, -1] == 200 + {BROKEN}, 7] = 11
        return {{"logits": logits}}
    def tamper(outputs, inputs):
        outputs["logits"][-1, {BROKEN}, 7] = 0
        return outputs
"""
KEYS = {"inputs": {"input_ids": [[1], [112], [200]]}, "generate": {"max_new_tokens": STEPS, "stop": STOP}}


@pytest.mark.parametrize("reference", [{}, {"batch": 2}, {"model": "code.py:shares"}], ids=str)
def test_one_wrong_step_is_found_and_measured(project, reference):
    project.write("code.py", MODELS)
    checks = ["generation", {"mode": "kl", "max": 1e-3}, {"mode": "ranking", "k": 1}]
    case = {"name": "a", "model": "code.py:wrong", "reference": {"model": "code.py:right", **reference}, **KEYS}
    run = project.run([case | {"compare": checks}])
    scores = np.random.default_rng(0).standard_normal(WIDTH, np.float32)
    scores[0] = 9
    right = np.roll(scores, 201 + BROKEN).astype(float)
    divergence = rel_entr(softmax(right), softmax(np.where(np.arange(WIDTH) == 7, 11, right))).sum()
    (parting,) = run["a"]["checks"][0]["explanation"]["partings"]
    assert (parting["sample"], parting["step"], parting["gap"]) == (2, BROKEN, pytest.approx(9 - right[7], abs=1e-5))
    assert (run.metrics("a", 1)["rows"], run.metrics("a", 1)["kl"]) == (68, pytest.approx(divergence, rel=1e-4))
    assert run.metrics("a", 2)["correct"] == 67


def test_a_hook_may_change_them_in_place(project):
    project.write("code.py", MODELS)
    case = {"model": "code.py:wrong", "reference": {"model": "code.py:right"}, **KEYS}
    case |= {"compare": {"mode": "exact", "output": "logits"}}
    run = project.run([case | {"name": "plain"}, case | {"name": "hooked", "postprocess": "code.py:tamper"}])
    assert run.ends == {"plain": "failed", "hooked": "passed"}
    assert [each["index"] for each in run["plain"]["checks"][0]["explanation"]["worst"]] == [[2, BROKEN, 7]]


def test_nan_fails_a_case_that_keeps_no_logits(project):
    project.write("code.py", "import numpy as np\ndef f(input_ids): return {'logits': np.array([[np.nan, 1]])}")
    case = {"name": "a", "model": "code.py:f", "inputs": {"input_ids": [[1]]}, "generate": {"max_new_tokens": 2}}
    run = project.run([case | {"expected": {"tokens": [[0, 0]]}}])
    assert run.code == 1 and "NaN" in run["a"]["message"]


def test_a_float16_decoder_is_rounded_along_its_logits_though_no_check_reads_them(project):
    """Its overflow does no harm, and rounding tips only a near tie."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (int64[B,S] input_ids) => (float[B,S,4] logits) {
            a = Gather(A, input_ids)  b = Gather(Bs, input_ids)  c = Gather(C, input_ids)  h = Gather(H, input_ids)
            s = Add(a, b)  d = Sub(s, a)  l = Add(d, c)
            big = Mul(h, h)  low = Neg(big)  none = Exp(low)  all = Add(l, none)  logits = Cast<to = 1>(all) }""")
    for name, row in {"A": [64] * 4, "Bs": [0, 0.01, 0.02, 0], "C": [1, 4, 4, 1], "H": [30000] * 4}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float16([row] * 4), name))
    onnx.save(model, project / "half.onnx")
    case = {"name": "a", "model": "half.onnx", "inputs": {"input_ids": [[1, 3]]}, "generate": {"max_new_tokens": 3}}
    assert project.run([case | {"expected": {"tokens": [[2, 2, 2]]}}]).code == 0
