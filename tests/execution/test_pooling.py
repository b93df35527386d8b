import numpy as np
import pytest
from tokenizers import Regex, Tokenizer, normalizers

import decoders
from searching import DOCUMENTS, WORDS, save_embedder
from stand_in import Reply

TEXTS = list(DOCUMENTS.values())[:7]
WANTED = {
    "mean": [WORDS[x].mean(axis=0) for x in TEXTS],
    "cls": WORDS[[x[0] for x in TEXTS]],
    "last": WORDS[[x[-1] for x in TEXTS]],
}
CODE = """
import numpy as np
def same(x): return x
def masked(x, mask): return x
def nan_at(x, attention_mask, at): return np.where(np.arange(3)[:, None] == at, np.float32("nan"), x)
def spare(x, attention_mask): return {"tokens": x, "sentence": x[:, 0] * np.nan}
"""


@pytest.mark.parametrize("side", ["right", "left"])
def test_it_takes_only_real_tokens_and_the_first_output(project, side):
    project.write("tokenizer_config.json", f'{{"padding_side": "{side}", "pad_token": "t0"}}')
    tokenizer = decoders.save_tokenizer(project / "tokenizer.json")
    dataset = {"format": "text", "texts": list(map(decoders.spell, TEXTS)), "tokenizer": tokenizer, "batch": 4}
    models = save_embedder(project / "open.onnx"), save_embedder(project / "fixed.onnx", rows=4, length=8)
    cases = [
        {"name": f"{pool}-{model}", "model": model, "pool": pool, "expected": {"embedding": np.array(x).tolist()}}
        for pool, x in WANTED.items()
        for model in models
    ]
    cases += [
        {"name": pool, "model": models[0], "pool": "mean", "reference": {"batch": 3, "pool": pool}}
        for pool in ("mean", "cls")
    ]
    run = project.run({"defaults": {"dataset": dataset}, "cases": cases})
    assert list(run.ends.values()) == ["passed"] * 7 + ["failed"], run.stderr


def test_other_tensors_and_stored_ones(project):
    project.write("m.py", CODE)
    x, mask = np.float32([[[1, 2], [3, 4], [8, 9]], [[2, 2], [4, 6], [6, 7]]]), [[1, 1, 0], [1, 1, 1]]
    np.save(project / "x.npy", x)
    np.save(project / "maps.npy", x.reshape(2, 3, 2, 1))
    np.save(project / "vectors.npy", np.float32([[2, 3], [4, 5]]).reshape(2, 2, 1, 1))
    np.savez(project / "two.npz", first=x[:, 0], tokens=x)
    inputs = {"x": "x.npy", "attention_mask": mask}
    cases = {
        "stored": {"actual": "x.npy", "inputs": inputs},
        "one-of-two-files": {"actual": "two.npz", "inputs": inputs, "unchecked": "first"},
        "no-mask": {"model": "m.py:same", "inputs": {"x": "x.npy"}, "expected": {"embedding": [[4, 5], [4, 5]]}},
        "pooled-already": {"model": "m.py:same", "inputs": {"x": "vectors.npy"}},
        "nan-in-padding": {
            "model": "m.py:nan_at",
            "inputs": inputs | {"attention_mask": [[1, 1, 0]] * 2, "at": [2]},
            "expected": {"embedding": [[2, 3], [3, 4]]},
        },
        "nan-unchecked": {"model": "m.py:spare", "inputs": inputs, "unchecked": "sentence"},
        "nan-in-another-output": {"model": "m.py:spare", "inputs": inputs},
        "nan-in-a-token": {
            "model": "m.py:nan_at",
            "inputs": inputs | {"at": [1]},
            "pool": "cls",
            "expected": {"embedding": [[1, 2], [2, 2]]},
        },
        "unnamed-mask": {"model": "m.py:masked", "inputs": {"x": "x.npy", "mask": mask}},
        "two-files": {"actual": "two.npz", "inputs": inputs},
        "feature-maps": {"model": "m.py:same", "inputs": {"x": "maps.npy"}},
    }
    defaults = {"pool": "mean", "expected": {"embedding": [[2, 3], [4, 5]]}}
    run = project.run({"defaults": defaults, "cases": [{"name": name, **keys} for name, keys in cases.items()]})
    assert list(run.ends.values()) == ["passed"] * 6 + ["failed"] * 2 + ["data"] * 3, run.stderr
    assert "'sentence' holds NaN before `pool`" in run["nan-in-another-output"]["message"]
    assert "NaN before `pool`" in run["nan-in-a-token"]["message"] and "hidden-nan" in run.stderr


def test_init_holds_a_server_to_the_pool_that_its_checkpoint_states(project, serve):
    server = serve(complete=lambda _: Reply(b"only embeddings", 501))
    reference = save_embedder(project / "m.onnx")
    tokenizer = Tokenizer.from_file(decoders.save_tokenizer(project / "tokenizer.json"))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Replace(Regex(rf"\b[{x}]\w*"), f"t{i}") for i, x in enumerate(("t", "A-Z", "a-f"), 1)]
    )
    tokenizer.save(str(project / "tokenizer.json"))
    server.encode = lambda text: tokenizer.encode(text).ids
    for flag, ends in (("mean_tokens", "passed"), ("cls_token", "failed")):
        project.write("1_Pooling/config.json", f'{{"pooling_mode_{flag}": true, "include_prompt": true}}')
        suite = project.cli("init", server.root, "--reference", reference).stdout
        assert "as its checkpoint says" in suite and list(project.run(suite).ends.values()) == [ends] * 2
