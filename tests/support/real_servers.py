"""Gives a test llama-server, and SmolLM2 for it to serve."""

import json
import shutil
import socket

from needs import require


def require_llama_server():
    require(shutil.which("llama-server"), "llama-server on PATH")


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def save_smol_lm(path, change_template=str, **changes):
    import huggingface_hub

    import gguf_models
    import smol_lm

    checkpoint = smol_lm.checkpoint()
    huggingface_hub.hf_hub_download(smol_lm.REPO, "tokenizer_config.json", revision=smol_lm.REVISION)
    template = json.loads((checkpoint / "tokenizer_config.json").read_bytes())["chat_template"]
    tokenizer = gguf_models.describe_tokenizer(checkpoint, "smollm") | {"chat_template": change_template(template)}
    return gguf_models.save_gguf(changes.pop("checkpoint", checkpoint), path, "Q8_0", tokenizer=tokenizer, **changes)
