import contextlib
import re
import shlex
import shutil
import subprocess

import httpx
import pytest

import smol_lm
from project import ROOT, eventually
from real_servers import find_free_port, require_llama_server, save_smol_lm
from serving import failed_modes

pytestmark = pytest.mark.heavy
FLAGS = ["--host", "127.0.0.1", "-np", "4", "-c", "2048"]
QUESTIONS = ["When does water boil?", "Name a red fruit.", "List five emoji.", "Translate into Chinese: good morning."]


@pytest.fixture(scope="module")
def right(module_project):
    require_llama_server()
    return str(save_smol_lm(module_project / "right.gguf"))


def save_another_model(folder):
    """It has the same tokenizer and template, and the weights of two pairs of layers change places."""
    from safetensors.torch import load_file, save_file

    checkpoint, swaps = smol_lm.checkpoint(), {"9": "10", "10": "9", "20": "21", "21": "20"}
    weights = load_file(checkpoint / "model.safetensors")
    moved = {re.sub(r"\d+", lambda match: swaps.get(match[0], match[0]), name): x for name, x in weights.items()}
    save_file(moved, folder / "model.safetensors")
    shutil.copy(checkpoint / "config.json", folder)
    return save_smol_lm(folder / "another.gguf", checkpoint=folder)


def serving(name, model, **keys):
    start = ["llama-server", "-m", "{model}", "--port", "{port}", *FLAGS]
    return {
        "name": name,
        "runtime": "openai",
        "model": str(model),
        "options": {"start": start, "url": "http://127.0.0.1:{port}/v1", "body": {"cache_prompt": False}},
        "reference": {"model": smol_lm.HUB},
        "dataset": {"format": "text", "texts": QUESTIONS, "tokenizer": smol_lm.HUB, "chat": True, "batch": 4},
        "generate": {"max_new_tokens": 16},
        "compare": {"mode": "generation", "max_gap": 0.6},
        **keys,
    }


def test_a_wrong_template_and_another_model_are_red(project, right):
    template = save_smol_lm(project / "template.gguf", lambda text: text.replace("'system' %}", "'user' %}"))
    run = project.run([serving("template", template), serving("another", save_another_model(project.root))])
    assert failed_modes(run, "template")[0] == "token_count" and failed_modes(run, "another") == ["generation"]


def test_q8_0_stays_green_under_four_users(project, right):
    case = serving("a", right, matrix={"run": list(range(10))}, allow_warnings="unused-axis")
    run = project.run([case | {"benchmark": {"requests": 4, "iterations": 8, "warmup": 0, "max_ttft_ms": 1e5}}])
    assert list(run.ends.values()) == ["passed"] * 10, run.stderr
    assert run["a[run=0]"]["used"]["server"]["software"] == "llama.cpp"


def test_its_embeddings_and_its_cache(project, right):
    cached = serving("cached", right, reference=None, compare=None, benchmark={"iterations": 8, "max_ttft_ms": 1e5})
    cached["dataset"] |= {"limit": 1}
    cached["options"].pop("body")
    embeds = serving("embeds", right, reference={}, generate=None, compare={"mode": "cosine", "min": 0.9999})
    embeds["options"]["start"] += ["--embeddings", "--pooling", "mean"]
    embeds["dataset"] = {"format": "text", "texts": QUESTIONS, "batch": 2}
    run = project.run([cached, embeds])
    assert "[cached-prompts]" in run["cached"]["message"] and run.ends["embeds"] == "passed", run.stderr


def test_its_embeddings_are_those_of_the_local_model_with_the_same_pool(project, right):
    from transformers import AutoModel

    AutoModel.from_pretrained(smol_lm.checkpoint()).save_pretrained(project / "headless")
    # One at a time, since in a batch of uneven lengths the server's own mean of the longer text is wrong.
    dataset = {"format": "text", "texts": QUESTIONS, "tokenizer": smol_lm.HUB, "batch": 1}
    keys = {"dataset": dataset, "generate": None, "compare": {"mode": "cosine", "min": 0.99}}
    local = {"model": "headless", "runtime": "transformers"}
    cases = [serving(way, right, reference=local | {"pool": way}, **keys) for way in ("mean", "last")]
    for case in cases:
        case["options"]["start"] += ["--embeddings", "--pooling", "mean"]
    run = project.run(cases)
    assert run.ends == {"mean": "passed", "last": "failed"}, run.stderr


def test_the_guide_on_a_running_server(project, right):
    port, guide = find_free_port(), (ROOT / "docs/guides/served-model.md").read_text()
    lines = re.search(r"test_llama_server.py -->\n```sh\n(.*?)```", guide, re.DOTALL)[1].replace(":8080", f":{port}")

    def is_ready():
        with contextlib.suppress(httpx.HTTPError):
            return httpx.get(f"http://127.0.0.1:{port}/v1/models", trust_env=False).is_success

    argv = ["llama-server", "-m", right, "--port", str(port), *FLAGS]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(is_ready)
            rate = ["orchestrator", "validate", "served", "--var", "url=http://127.0.0.1:1/v1"]
            done = subprocess.run(
                ["sh", "-ec", lines + shlex.join(rate)], cwd=project.root, capture_output=True, text=True
            )
        finally:
            server.kill()
    assert done.returncode == 0, done.stdout + done.stderr
