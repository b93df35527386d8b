"""Takes docs/failure.png: the report on a BERT with a damaged weight, against the sound one."""

import json
import shutil
import tempfile
from pathlib import Path

import onnx
from playwright.sync_api import sync_playwright

from timing import ORCHESTRATOR, bert_file, call

ROOT = Path(__file__).resolve().parent.parent


def save_damaged(source, path):
    model = onnx.load(source)
    weight = [each for each in model.graph.initializer if list(each.dims) == [1536, 384]][2]
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight)[:, ::-1], weight.name))
    onnx.save(model, path)


def main(folder):
    shutil.copytree(ROOT / "suites/bert", folder, dirs_exist_ok=True)
    for name in ("onnx/model.onnx", "tokenizer.json"):
        shutil.copy(bert_file(name), folder)
    save_damaged(folder / "model.onnx", folder / "converted.onnx")
    topics = ["cooking", "sport", "weather", "computing", "money"]
    table = {"file": "sentences.tsv", "column": "sentence", "label": "topic", "classes": topics, "batch": 10}
    case = {
        "name": "keeps-its-accuracy",
        "model": "converted.onnx",
        "reference": {"model": "model.onnx"},
        "dataset": {"format": "text", "tokenizer": "tokenizer.json", **table},
        "pool": "mean",
        "postprocess": "hooks.py:score_topics",
        "compare": {"mode": "top_k", "min_relative": "99%"},
    }
    (folder / "suite.yaml").write_text(json.dumps({"name": "bert", "cases": [case]}))
    call([*ORCHESTRATOR, "run", "suite.yaml", "--out", "out"], folder, (1,))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 900, "height": 1200})
        page.goto((folder / "out/summary.html").as_uri())
        case, lost = (page.locator(name).first.bounding_box() for name in ("details.case", ".table"))
        page.screenshot(
            path=ROOT / "docs/failure.png", clip={**case, "height": lost["y"] + lost["height"] - case["y"] + 4}
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
