"""Runtimes transformers and llama_cpp, on a small Llama with random weights."""

import json
import shutil
import sys

import numpy as np
import pytest

from decoders import VOCABULARY, save_tokenizer, spell
from far_ends import hiding

PROMPTS, STEPS, CONTEXT = [[3, 1, 4, 1, 5], [9], [2, 6, 5]], 6, 32
BOOK = np.random.default_rng(3).integers(0, VOCABULARY, 48).tolist()
CORPUS = {"format": "corpus", "file": "book.txt", "tokenizer": "tokenizer.json", "window": 16, "batch": 2}
TABLE = {"format": "text", "file": "prompts.tsv", "column": "prompt", "tokenizer": "tokenizer.json", "batch": 3}
TALK = {"dataset": TABLE, "generate": {"max_new_tokens": STEPS}}
CHECKPOINT, CLOSE = {"model": "llama", "runtime": "transformers"}, {"mode": "kl", "max": 1e-6}


@pytest.fixture(scope="module")
def truth(module_project):
    """Saves the checkpoint and the data. Returns transformers' own perplexity and answers."""
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, num_hidden_layers=2, max_position_embeddings=CONTEXT, initializer_range=0.2, **sizes
    )
    model = transformers.LlamaForCausalLM(config).eval()
    model.generation_config.eos_token_id = None
    model.save_pretrained(module_project / "llama")
    save_tokenizer(module_project / "tokenizer.json")
    module_project.write("book.txt", spell(BOOK))
    module_project.write("prompts.tsv", "\n".join(["prompt", *map(spell, PROMPTS)]))
    with torch.no_grad():
        windows = torch.tensor(BOOK).reshape(3, 16)
        answers = [model.generate(torch.tensor([each]), max_new_tokens=STEPS)[0, -STEPS:].tolist() for each in PROMPTS]
        return float(model(windows, labels=windows).loss.exp()), answers


def cases_of_any_decoder(answers):
    return [
        {"name": "perplexity", "dataset": CORPUS, "compare": {"mode": "perplexity", "max": 1000}},
        {"name": "answers", **TALK, "expected": {"tokens": answers}},
        {"name": "cache", **TALK, "reference": {"kv_cache": False}, "compare": CLOSE},
        {"name": "padding", **TALK, "reference": {"batch": 1}, "compare": CLOSE},
        {"name": "padded call", "dataset": TABLE, "reference": {"batch": 1}, "compare": CLOSE},
        {"name": "long", "inputs": {"input_ids": [[1] * (CONTEXT + 1)]}, "compare": "range"},
    ]


def assert_a_sound_decoder(run, perplexity):
    for name in ("answers", "cache", "padding", "padded call"):
        assert (run[name]["status"], run[name]["warnings"]) == ("passed", []), run[name]["message"]
    assert "no cache" not in str(run["cache"].get("notes"))
    assert run.metrics("perplexity")["value"] == pytest.approx(perplexity, rel=1e-4)
    assert f"context of {CONTEXT}" in run["long"]["message"]


@pytest.mark.heavy
def test_transformers(module_project, truth):
    def changed(name, **config):
        shutil.copytree(module_project / "llama", module_project / name)
        file = module_project / name / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | config))
        return {"name": name, "model": name, **TALK, "reference": {"model": "llama"}, "compare": CLOSE}

    refused = {
        "drawn at random": changed("deeper", num_hidden_layers=3),
        "encoder-decoder": changed("translator", is_encoder_decoder=True),
        "pickles": changed("pickled"),
    }
    (module_project / "pickled/model.safetensors").rename(module_project / "pickled/pytorch_model.bin")
    half = {"options": {"dtype": "bfloat16"}, "reference": {"options": {}}, "compare": {"mode": "kl", "max": 0.1}}
    cases = [*cases_of_any_decoder(truth[1]), *refused.values(), {"name": "half", **TALK, **half}]
    run = module_project.run({"defaults": CHECKPOINT, "cases": cases}, "-j", 1)
    assert_a_sound_decoder(run, truth[0])
    for words, case in refused.items():
        assert (run.ends[case["name"]], words in run[case["name"]]["message"]) == ("load", True)
    assert (run["half"]["used"]["precision"], run["half"]["reference_used"]["precision"]) == ("bfloat16", "float32")
    assert run.metrics("half")["kl"] > 0


@pytest.mark.heavy
@pytest.mark.parametrize("side", [CHECKPOINT, {"model": "far.gguf"}], ids=["transformers", "llama_cpp"])
def test_at_a_far_end(module_project, truth, side):
    from gguf_models import save_gguf

    save_gguf(module_project / "llama", module_project / "far.gguf")
    far = {"launch": hiding(module_project.root), "python": sys.executable}
    cases = [*cases_of_any_decoder(truth[1]), {"name": "timed", **TALK, "benchmark": {"iterations": 4, "requests": 2}}]
    run = module_project.run({"defaults": side | {"environment": far}, "cases": cases}, "-j", 1)
    assert_a_sound_decoder(run, truth[0])
    assert run["timed"]["benchmark"]["tokens_per_second"] > 0


@pytest.mark.heavy
def test_llama_cpp(module_project, truth):
    from gguf_models import save_gguf

    save_gguf(module_project / "llama", module_project / "m.gguf")
    save_gguf(module_project / "llama", module_project / "rope.gguf", rope_base=100)
    module_project.write("damaged.gguf", b"GGUF")
    against = {**TALK, "reference": CHECKPOINT, "compare": CLOSE}
    cases = [
        *cases_of_any_decoder(truth[1]),
        {"name": "source", **against},
        {"name": "as the reference", **against, **CHECKPOINT, "reference": {"model": "m.gguf"}},
        {"name": "rope", **against, "model": "rope.gguf"},
        {"name": "small cache", **against, "options": {"cache_dtype": "q4_0", "flash_attention": True}},
        {"name": "damaged", **against, "model": "damaged.gguf"},
        {"name": "gpu", **against, "device": "cuda"},
        {"name": "timed", **TALK, "benchmark": {"iterations": 4, "requests": 2}},
    ]
    run = module_project.run({"defaults": {"model": "m.gguf"}, "cases": cases}, "-j", 1)
    assert_a_sound_decoder(run, truth[0])
    ends = [run.ends[case["name"]] for case in cases[-7:]]
    assert ends == ["passed", "passed", "failed", "failed", "load", "load", "passed"]


@pytest.mark.heavy
def test_a_gguf_with_no_logits_is_refused(project):
    import gguf

    width, rng = 32, np.random.default_rng(0)
    writer = gguf.GGUFWriter(project / "bert.gguf", "bert")
    writer.add_block_count(1)
    writer.add_context_length(width)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(2)
    writer.add_layer_norm_eps(1e-6)
    writer.add_causal_attention(False)
    writer.add_tokenizer_model("bert")
    writer.add_token_list([f"t{i}" for i in range(128)])
    writer.add_token_type_count(2)
    shapes = {f"{name}.weight": (rows, width) for name, rows in (("token_embd", 128), ("token_types", 2))}
    shapes["position_embd.weight"] = width, width
    layers = [f"blk.0.{name}" for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down")]
    for name in (*layers, "token_embd_norm", "blk.0.attn_output_norm", "blk.0.layer_output_norm"):
        shapes |= {f"{name}.weight": (width, width) if name in layers else width, f"{name}.bias": width}
    for name, shape in shapes.items():
        writer.add_tensor(name, rng.normal(size=shape).astype("f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    run = project.run([{"name": "a", "model": "bert.gguf", "inputs": {"input_ids": [[1, 2, 3]]}, "reference": {}}])
    assert (run.ends, "has no logits" in run["a"]["message"]) == ({"a": "load"}, True), run.stderr
