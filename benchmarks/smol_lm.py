"""The `llm` suite's model, and cases of one's own on it."""

import json
import tempfile
from pathlib import Path

import yaml

from timing import ORCHESTRATOR, call

SUITE = Path(__file__).parent.parent / "suites/llm"
STATED = yaml.safe_load((SUITE / "suite.yaml").read_text())["vars"]
REPO, REVISION = STATED["repo"], STATED["revision"]
HUB, RECIPES = f"hf://{REPO}@{REVISION}", SUITE.parent / "_recipes/decoders.py"
FP32 = {"build": f"{RECIPES}:export", "args": {"repo": REPO, "revision": REVISION}}
PROMPTS = {
    "format": "text",
    "file": str(SUITE / "prompts.tsv"),
    "column": "prompt",
    "tokenizer": HUB,
    "chat": True,
}


def quantised(**args):
    return {"build": f"{RECIPES}:quantise", "args": {"source": FP32, **args}}


def checkpoint():
    import huggingface_hub

    names = "config.json", "tokenizer.json", "model.safetensors"
    files = [huggingface_hub.hf_hub_download(REPO, name, revision=REVISION) for name in names]
    return Path(files[0]).parent


def result_of(**case):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "suite.yaml").write_text(json.dumps({"cases": [{"name": "a", "timeout": 7200, **case}]}))
        call([*ORCHESTRATOR, "run", "suite.yaml", "--out", "out"], folder, codes=(0, 1))
        return json.loads(Path(folder, "out/results.json").read_bytes())["cases"][0]
