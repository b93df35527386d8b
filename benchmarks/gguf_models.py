"""Writes a checkpoint of the Llama architecture as GGUF."""

import json
from pathlib import Path

import gguf
import numpy as np
from safetensors.torch import load_file


def describe_tokenizer(checkpoint, pre):
    """Return a byte-level tokenizer as the converter would store it, by the names of the writer's methods."""
    stored, config = (json.loads(Path(checkpoint, name).read_bytes()) for name in ("tokenizer.json", "config.json"))
    added = {each["content"]: each["id"] for each in stored["added_tokens"]}
    ids = stored["model"]["vocab"] | added
    names = sorted(ids, key=ids.get)
    template = Path(checkpoint, "chat_template.jinja")
    return ({"chat_template": template.read_text()} if template.exists() else {}) | {
        "tokenizer_model": "gpt2",
        "tokenizer_pre": pre,
        "token_list": names,
        "token_types": [gguf.TokenType.CONTROL if name in added else gguf.TokenType.NORMAL for name in names],
        "token_merges": [each if isinstance(each, str) else " ".join(each) for each in stored["model"]["merges"]],
        "bos_token_id": config["bos_token_id"],
        "eos_token_id": config["eos_token_id"],
        "add_bos_token": (stored["post_processor"] or {}).get("type") == "TemplateProcessing",
    }


def save_gguf(checkpoint, path, kind="F32", rope_base=None, tokenizer=None, tensors_per_part=0, long_rope_from=None):
    """`kind` is that of the matrices, such as Q8_0 or Q4_0. Past `long_rope_from` tokens, RoPE has other factors."""
    config = json.loads(Path(checkpoint, "config.json").read_bytes())
    heads, shared_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama", split_max_tensors=tensors_per_part)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    writer.add_rope_freq_base(rope_base or config.get("rope_parameters", config)["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    for key, value in (tokenizer or {"tokenizer_model": "none"}).items():
        if value is not None:
            getattr(writer, f"add_{key}")(value)
    if long_rope_from:
        writer.add_rope_scaling_type(gguf.RopeScalingType.LONGROPE)
        writer.add_rope_scaling_orig_ctx_len(long_rope_from)
        for name, factor in {"short": 1, "long": 8}.items():
            factors = np.full(config["hidden_size"] // heads // 2, factor, np.float32)
            writer.add_tensor(f"rope_factors_{name}.weight", factors)
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if kind == "F32" else f"MOSTLY_{kind}"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(Path(checkpoint, "model.safetensors")).items():
        values = tensor.float().numpy()
        if count := {"q_proj": heads, "k_proj": shared_heads}.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring values together, and transformers those half a head apart.
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        stored = gguf.GGMLQuantizationType[kind if values.ndim == 2 else "F32"]
        writer.add_tensor(names.get_name(name, (".weight",)), gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
