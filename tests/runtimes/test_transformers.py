"""Runtime transformers runs a checkpoint as it was stored, and as transformers' own loop would, or refuses it."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from decoders import VOCABULARY, save_tokenizer, spell

pytestmark = pytest.mark.heavy
SMALL = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
PROMPTS, STEPS = [[5, 9, 13, 22], [7], [3, 4], [8, 20]], 6
ONCE = {"runtime": "transformers", "inputs": {"input_ids": [[5, 9, 13, 2]]}}


def save_checkpoint(folder, kind, **config):
    import torch
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(vocab_size=VOCABULARY, **config)).eval().requires_grad_(False)
    for weight in (each for each in model.parameters() if each.ndim > 1):
        weight.normal_(0, 0.3)
    model.save_pretrained(folder)
    return model


def alter(project, source, name, add=(), drop="?", **config):
    folder = shutil.copytree(project / source, project / name)
    tensors = {key: x for key, x in load_file(project / source / "model.safetensors").items() if drop not in key}
    save_file(tensors | {key: np.ones(16, "f4") for key in add}, folder / "model.safetensors", {"format": "pt"})
    project.write(f"{name}/config.json", json.dumps(json.loads((folder / "config.json").read_text()) | config))
    return {"name": name, "model": name, "reference": {"model": source}}


def test_a_checkpoint_that_would_not_run_as_stored_is_refused(project):
    save_checkpoint(project / "llama", "LlamaForCausalLM", **SMALL)
    save_checkpoint(project / "tagger", "BertForTokenClassification", **SMALL)
    own_code = {"AutoModelForCausalLM": "modeling_mine.Mine"}
    refused = {
        "q_proj.bias": alter(project, "llama", "bias", ["model.layers.0.self_attn.q_proj.bias"]),
        "model.extra_norm": alter(project, "llama", "norm", ["model.extra_norm.weight"]),
        "model.layers.1.": alter(project, "llama", "short", num_hidden_layers=1),
        "'Mine', which transformers doesn't have": alter(project, "llama", "class", architectures=["Mine"]),
        "`auto_map`": alter(project, "llama", "code", auto_map=own_code),
        "'home_made'": alter(project, "llama", "scales", quantization_config={"quant_method": "home_made"}),
        "lacks classifier.bias": alter(project, "tagger", "half", drop="classifier.bias"),
        "lora_A": alter(project, "llama", "lora", ["base_model.model.q_proj.lora_A.weight"]),
        "an adapter": alter(project, "llama", "adapter"),
        "`model_type` 'llama'": alter(project, "llama", "gemma", architectures=["GemmaForCausalLM"]),
        "config.json makes it [16, 8]": alter(project, "llama", "narrow", intermediate_size=8),
        "in `architectures`": alter(project, "tagger", "nameless", architectures=None),
        "output.weight": alter(project, "llama", "head", drop="lm_head", tie_word_embeddings=True),
        "in I8": alter(project, "llama", "bytes"),
        "model.safetensors is damaged": alter(project, "llama", "cut"),
    }
    project.write("adapter/adapter_config.json", "{}")
    project.write("cut/model.safetensors", (project / "cut/model.safetensors").read_bytes()[:-8])
    for folder, name, dtype in (("head", "output.weight", "f4"), ("bytes", "lm_head.weight", "i1")):
        file = project / folder / "model.safetensors"
        save_file(load_file(file) | {name: np.ones((VOCABULARY, 16), dtype)}, file, {"format": "pt"})
    namesake = alter(project, "llama", "namesake", auto_map={"AutoModelForCausalLM": "mine.LlamaForCausalLM"})
    sound = [
        alter(project, "llama", "heads", ["value_head.weight", "model.layers.0.self_attn.rotary_emb.inv_freq"]),
        alter(project, "llama", "plain", return_dict=False),
        alter(project, "tagger", "pooler", ["bert.pooler.dense.bias"]),
        refused["q_proj.bias"] | {"name": "stated", "options": {"unused_tensors": ["*.q_proj.bias"]}},
    ]
    run = project.run(
        {"defaults": ONCE | {"compare": "exact"}, "cases": [*refused.values(), *sound, namesake]}, "-j", 1
    )
    assert (run.ends["namesake"], "code of its own" in run["namesake"]["message"]) == ("failed", True)
    for words, case in refused.items():
        assert (run.ends[case["name"]], words in run[case["name"]]["message"]) == ("load", True), case
    assert [run.ends[case["name"]] for case in sound] == ["passed"] * 4, run.stdout


def test_what_inference_does_not_need_may_be_missing(project):
    import torch

    ids, sound = torch.tensor(ONCE["inputs"]["input_ids"]), torch.linspace(0, 99, 200).cos()[None]
    masked = save_checkpoint(project / "masked", "BertForMaskedLM", **SMALL)
    layers = {"conv_dim": [8], "conv_stride": [5], "conv_kernel": [10], "num_conv_pos_embedding_groups": 2}
    hearing = save_checkpoint(project / "hearing", "Wav2Vec2ForCTC", **SMALL, **layers)
    sizes = {f"{x}_{key}": n for x in ("encoder", "decoder") for key, n in (("layers", 1), ("attention_heads", 2))}
    bart = save_checkpoint(project / "bart", "BartForConditionalGeneration", d_model=16, **sizes)
    project.write("book.txt", spell(range(9)))
    book = {"format": "corpus", "file": "book.txt", "tokenizer": save_tokenizer(project / "tokenizer.json")}
    cases = [
        alter(project, "masked", "headless", drop="cls.")
        | {"reference": None, "expected": {"last_hidden_state": masked.bert(ids).last_hidden_state.tolist()}},
        alter(project, "hearing", "untrainable", drop="masked_spec_embed")
        | {"reference": None, "inputs": {"input_values": sound.tolist()}}
        | {"expected": {"logits": hearing(sound).logits.tolist()}},
        {"name": "once", "model": "bart", "expected": {"logits": bart(ids).logits.tolist()}, "unchecked": ["enc*"]},
        {"name": "reads", "model": "bart", "reference": {}, "inputs": None, "dataset": book},
    ]
    run = project.run({"defaults": ONCE | {"compare": {"mode": "tolerance", "atol": 1e-4}}, "cases": cases}, "-j", 1)
    assert list(run.ends.values())[:3] == ["passed"] * 3, run.stdout
    assert "runs as a BertModel" in run["headless"]["notes"][0]
    assert "encoder-decoder" in run["reads"]["message"]


def test_each_kind_of_decoder_answers_as_it_does_alone_and_from_the_start(project):
    import torch

    recurrent = {"lru_width": 16, "num_hidden_layers": 3, "num_key_value_heads": 1, "attention_window_size": 32}
    kinds = {
        "Mamba": {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4},
        "RecurrentGemma": SMALL | recurrent,
        "Rwkv": {"hidden_size": 16, "num_hidden_layers": 2, "context_length": 4},
        "Roberta": SMALL | {"is_decoder": True, "pad_token_id": 1},
        "Bloom": {"hidden_size": 16, "n_layer": 2, "n_head": 2},
        "Bart": {"d_model": 16, "decoder_layers": 1, "decoder_attention_heads": 2},
        "Lfm2": SMALL | {"num_key_value_heads": 1, "layer_types": ["conv", "full_attention"]},
    }
    cases = []
    for name, config in kinds.items():
        model = save_checkpoint(project / name, f"{name}ForCausalLM", tie_word_embeddings=False, **config)
        texts = [list(prompt) for prompt in PROMPTS]
        for text in texts * STEPS:
            fresh = type(model).from_pretrained(project / name) if name == "RecurrentGemma" else model
            text.append(int(fresh(torch.tensor([text]), use_cache=False).logits[0, -1].argmax()))
        cases.append({"name": name, "model": name, "expected": {"tokens": [text[-STEPS:] for text in texts]}})
        uncached = {"reference": {"kv_cache": False, "batch": 1}, "compare": {"mode": "kl", "max": 1e-6}}
        cases += [{"name": f"{name}-cache", "model": name, **uncached}] * (name != "Rwkv")
    table = {"format": "text", "texts": list(map(spell, PROMPTS)), "batch": 4}
    table["tokenizer"] = save_tokenizer(project / "tokenizer.json")
    defaults = {"runtime": "transformers", "dataset": table, "generate": {"max_new_tokens": STEPS}}
    run = project.run({"defaults": defaults, "cases": cases}, "-j", 1)
    assert run.code == 0, run.stdout + run.stderr


def test_a_context_can_be_stated(project):
    save_checkpoint(project / "short", "LlamaForCausalLM", **SMALL, max_position_embeddings=3)
    cases = [{"name": "own"}, {"name": "stated", "options": {"context": 4}}]
    run = project.run(
        {"defaults": ONCE | {"model": "short", "reference": {}, "compare": "exact"}, "cases": cases}, "-j", 1
    )
    assert run.ends == {"own": "data", "stated": "passed"}


def test_longrope_starts_over_where_a_text_grows_long(project):
    rope = {"rope_type": "longrope", "rope_theta": 100.0, "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    lengths = {"max_position_embeddings": 32, "original_max_position_embeddings": 6}
    save_checkpoint(project / "phi", "Phi3ForCausalLM", **SMALL, **lengths, rope_parameters=rope, pad_token_id=0)
    case = {"name": "a", "model": "phi", "generate": {"max_new_tokens": STEPS}, "reference": {"kv_cache": False}}
    run = project.run([ONCE | case | {"compare": {"mode": "kl", "max": 1e-9}}])
    assert run.code == 0, run.stdout
