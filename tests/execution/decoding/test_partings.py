"""Where two answers part: after a near tie, and inside a character."""

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from decoders import save_decoder

TIES = """
    import numpy as np
    RIGHT = 9 * np.eye(6, dtype="f4")[[0, 2, 4, 4, 5, 4]]
    RIGHT[1, 3] = 8.95
    ROUNDED, WRONG = RIGHT.copy(), 9 * np.eye(6, dtype="f4")[[0, 3, 1, 1, 1, 1]]
    ROUNDED[1, 3] = 9.01
    def right(input_ids): return {"logits": RIGHT[input_ids]}
    def rounded(input_ids): return {"logits": ROUNDED[input_ids]}
    def wrong(input_ids): return {"logits": WRONG[input_ids]}
"""


def test_a_near_tie_excuses_no_later_step(project):
    project.write("code.py", TIES)
    keys = {"reference": {"model": "code.py:right"}, "inputs": {"input_ids": [[1]]}, "generate": {"max_new_tokens": 5}}
    run = project.run([{"name": name, "model": f"code.py:{name}", **keys} for name in ("rounded", "wrong")])
    assert (run.ends, run.metrics("rounded")["near_ties"]) == ({"rounded": "passed", "wrong": "failed"}, 1)
    (parting,) = run["wrong"]["checks"][0]["explanation"]["partings"]
    assert [parting[key] for key in ("step", "gap", "token", "reference_token")] == [1, 9, "1", "4"]
    assert "the reference's answer, which it first leaves at step 0" in run["wrong"]["message"]


@pytest.mark.parametrize(("own", "theirs"), [("a😉b", "a😀b"), ("a中文", "a丯文"), ("a,,,,b", "a😀b")])
def test_answers_that_part_inside_a_character(project, own, theirs):
    tokenizer = Tokenizer(models.BPE({x: i for i, x in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.save(str(project / "tokenizer.json"))
    project.write("prompts.tsv", "prompt\n?\n")
    says = "def {}(input_ids): return {{'logits': 9 * np.eye(256, dtype='f4')[None, {}[: input_ids.shape[1]]]}}\n"
    ids = {name: tokenizer.encode(text).ids for name, text in (("own", own), ("theirs", theirs))}
    project.write("code.py", "import numpy as np\n" + "".join(says.format(*each) for each in ids.items()))
    case = {
        "name": "a",
        "model": "code.py:own",
        "reference": {"model": "code.py:theirs"},
        "generate": {"max_new_tokens": len(ids["own"])},
        "dataset": {"format": "text", "file": "prompts.tsv", "column": "prompt", "tokenizer": "tokenizer.json"},
        "compare": ["generation", {"mode": "kl", "max": 0.01}],
    }
    run = project.run([case])
    (parting,) = run["a"]["checks"][0]["explanation"]["partings"]
    shown = [parting[key] for key in ("common", "token", "rest", "reference_token", "reference_rest")]
    assert (run.code, shown) == (1, ["a", own[1], own[1:], theirs[1], theirs[1:]])
    assert "\N{REPLACEMENT CHARACTER}" not in str(run.load()) and (run.folder / "summary.html").exists()


def test_a_reference_that_ties_on_most_tokens_passes_nothing(project):
    project.write("code.py", """
        import numpy as np
        def run(seed, ids):
            table = np.float32(0.01 * np.random.default_rng(seed).normal(size=(50, 50)))
            table[:, 0] = -5
            return {"logits": table[ids]}
        def good(input_ids): return run(0, input_ids)
        def unrelated(input_ids): return run(1, input_ids)
    """)  # fmt: skip
    keys = {"reference": {"model": "code.py:good"}, "inputs": {"input_ids": [[1]]}, "generate": {"max_new_tokens": 8}}
    run = project.run([{"name": "a", "model": "code.py:unrelated", **keys}])
    assert run.code == 1 and "[zeros-pass]" in run["a"]["message"]


def test_one_step_says_nothing_of_an_exports_cache(project):
    save_decoder(project / "good.onnx")
    save_decoder(project / "bad.onnx", fault="cache")
    keys = {"reference": {"model": "good.onnx"}, "inputs": {"input_ids": [[3, 4]]}, "generate": {"max_new_tokens": 1}}
    run = project.run([{"name": "a", "model": "bad.onnx", **keys}])
    assert run.code == 1 and "the decoder's cache never ran" in run["a"]["message"]
