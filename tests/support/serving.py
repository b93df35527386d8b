"""Writes cases that hold a stand-in against the tiny decoder."""

import json

import decoders
from stand_in import END, TEMPLATE

LENGTH = 6
PROMPTS = [[3, 9], [4, 5, 16], [11, 2, 7, 20], [12, 19]]
TEXTS = list(map(decoders.spell, PROMPTS))
CHATS = [[{"role": "user", "content": text}] for text in TEXTS]


def save_reference(project):
    decoders.save_decoder(project / "reference.onnx")
    decoders.save_tokenizer(project / "tokenizer.json")
    project.write("tokenizer_config.json", json.dumps({"eos_token": f"t{END}", "chat_template": TEMPLATE}))


def asking(name, server, texts=TEXTS, options=None, **keys):
    case = {
        "name": name,
        "runtime": "openai",
        "options": (server.options if server else {}) | (options or {}),
        "reference": {"model": "reference.onnx"},
        "dataset": {"format": "text", "texts": texts, "tokenizer": "tokenizer.json"},
        "generate": {"max_new_tokens": LENGTH},
    }
    return {key: value for key, value in (case | keys).items() if value is not None}


def failed_modes(run, name):
    return [check["mode"] for check in run[name]["checks"] if not check["passed"]]
