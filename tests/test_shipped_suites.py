import importlib.util
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from PIL import Image

from project import ROOT, bert_file

NODE_TESTS = 2228
HEAVY = [pytest.param(name, marks=pytest.mark.heavy) for name in ("bert", "retrieval")]


@pytest.mark.parametrize("name", ["quickstart", "rules", "kernels", *HEAVY])
def test_it_passes(project, name):
    run = project.cli("run", name, "--strict", out="out")
    assert (run.code, run.load()["summary"]["skipped"]) == (0, 0), run.stderr


@pytest.mark.heavy
def test_upgrade_shows_which_version_changed_the_answer(project):
    run = project.cli("run", "upgrade", "--var", "versions=[1.22.0, 1.31.1]", "--var", "slower=5", out="out")
    assert len(run.ends) == 12 and run["same-numbers[precision=int8,version=1.22.0]"]["used"]["version"] > "1.31.1"
    red = {name for name, end in run.ends.items() if end != "passed"}
    assert red <= {"same-numbers[precision=int8,version=1.22.0]"}, run.stderr  # Whether int8 moved depends on the CPU.
    assert run["same-meaning[precision=fp32,version=1.22.0]"]["reference_used"]["version"] == "1.22.0"


@pytest.mark.parametrize("name", ["quickstart", *HEAVY])
def test_its_audit_passes(project, name):
    assert project.cli("audit", name, out="out").code == 0


@pytest.mark.heavy
def test_bert_goes_red_when_a_weight_is_corrupted_and_locate_finds_it(project):
    model = onnx.load(bert_file("onnx/model.onnx"))
    node = next(each for each in model.graph.node if each.name == "/encoder/layer.3/output/dense/MatMul")
    tensor = next(each for each in model.graph.initializer if each.name == node.input[1])
    values = onnx.numpy_helper.to_array(tensor).copy()
    values[:, 7] += 1
    tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    onnx.save(model, project / "corrupt.onnx")
    words = "bert", "--var", "fp32=corrupt.onnx", "-k", "int8-keeps-embeddings"
    assert project.cli("run", *words, out="out").code == 1
    assert (
        project.cli("locate", *words, out="out").load("locate.json")["culprit"]["module"]
        == "encoder.layer.3.output.dense"
    )


@pytest.mark.heavy
def test_berts_stored_topics_are_the_models_own(project):
    spec = importlib.util.spec_from_file_location("hooks", ROOT / "suites/bert/hooks.py")
    hooks = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(hooks)
    project.write("topics.tsv", "\n".join(["topic", *hooks.TOPICS]))
    dataset = {"format": "text", "file": "topics.tsv", "column": "topic", "tokenizer": str(bert_file("tokenizer.json"))}
    case = {"name": "a", "model": str(bert_file("onnx/model.onnx")), "dataset": dataset, "pool": "mean"}
    same_way = {"mode": "cosine", "per": "row", "min": 0.99999}
    assert project.run([{**case, "expected": str(ROOT / "suites/bert/topics.npy"), "compare": same_way}]).code == 0


@pytest.mark.parametrize("name", ["sst2", "ner", "squad", "detr", "speech", "whisper"])
def test_it_says_where_its_data_is(project, name):
    done = project.cli("run", name)
    assert (done.code, "https://" in done.stderr, "--var data=" in done.stderr) == (2, True, True)


@pytest.mark.heavy
def test_onnx_runtime_passes_every_node_test_but_the_known_failures(project):
    run = project.cli("run", "onnx", out="out")
    assert (run.code, run.load()["summary"]["passed"], len(run.ends)) == (0, 1747, NODE_TESTS), run.stderr


@pytest.mark.heavy
def test_openvino_loses_no_node_test(project):
    lines = (ROOT / "tests/fixtures/openvino-node-failures.txt").read_text().splitlines()
    excused = {f"node/{line}" for line in lines if not line.startswith("#")}
    ends = project.cli("run", "onnx", "--var", "runtime=openvino", out="out").ends
    assert len(ends) == NODE_TESTS and "not_run" not in ends.values()
    assert {name: end for name, end in ends.items() if end != "passed" and name not in excused} == {}


@pytest.mark.heavy
def test_sst2_exports_quantises_and_agrees(project):
    """The real data isn't ours to ship, so these are model-written and model-labelled."""
    things = "film", "story", "cast", "script", "ending", "score", "dialogue", "direction", "pacing", "acting"
    praise, blame = (
        ("wonderful", "superb", "a delight", "brilliant", "charming"),
        ("awful", "dull", "a mess", "dreadful", "tedious"),
    )
    rows = [f"the {thing} is {word} .\t{int(word in praise)}" for thing in things for word in praise + blame]
    project.write("dev.tsv", "\n".join(["sentence\tlabel", *rows, *(f"frankly , {row}" for row in rows)]))
    run = project.cli("run", "sst2", "--var", "data=dev.tsv", out="out")
    assert list(run.ends.values()) == ["passed"] * 4, run.stderr
    assert project.cli("audit", "sst2", "--var", "data=dev.tsv", out="out").code == 0


@pytest.mark.heavy
def test_resnet_on_random_inputs_and_on_photos(project):
    run = project.cli("run", "resnet", out="out")
    assert list(run.ends.values()) == ["passed"] * 3 + ["skipped"] * 5, run.stderr
    assert project.cli("audit", "resnet", out="out").code == 0

    random = np.random.default_rng(0)
    images = [
        Image.fromarray(random.integers(0, 256, (*size, 3), "u1")) for size in ((375, 500), (333, 211), (97, 130))
    ]
    (project / "images").mkdir()
    for i, image in enumerate(images):
        image.save(project / f"images/{i}.png")
    project.write("labels.txt", "0.png 1\n1.png 2\n2.png 3\n")
    given = {"images": str(project / "images"), "labels": str(project / "labels.txt")}
    words = [word for name, value in given.items() for word in ("--var", f"{name}={value}")]
    scored = project.cli("run", "resnet", "-k", "accuracy*", *words, out="out")
    assert [(each, scored.metrics(name, 1)["rows"]) for name, each in scored.ends.items()] == [("failed", 3)] * 4


# The real data of the next four isn't ours to ship, so theirs is model-written and model-labelled.
PLACES = ["Paris", "Berlin", "Lisbon", "Nairobi", "Tokyo", "Lima", "Oslo", "Cairo", "Madrid", "Sydney"]


@pytest.mark.heavy
def test_ner_finds_places(project):
    trips = (f"We O\nflew O\nfrom O\n{a} I-LOC\nto O\n{b} I-LOC\n. O\n\n" for a in PLACES for b in PLACES)
    project.write("test.txt", "".join(trips))
    run = project.cli("run", "ner", "--var", "data=test.txt", "--var", "keeps=95%", "--strict", out="out")
    assert (run.code, run.metrics("float32")["value"]) == (0, 1), run.stderr


@pytest.mark.heavy
def test_squad_finds_answers_beyond_the_first_window(project):
    def paragraph(place, days_before):
        asked = {"question": "Where did the ship sink?", "answers": [{"text": place}, {"text": f"near {place}"}]}
        return {"context": "The sea was calm that day. " * days_before + f"The ship sank near {place}.", "qas": [asked]}

    paragraphs = [paragraph(place, 70 * (i == 0)) for i, place in enumerate(PLACES)]
    project.write("dev.json", json.dumps({"data": [{"paragraphs": paragraphs}]}))
    run = project.cli("run", "squad", "--var", "data=dev.json", out="out")
    assert run.ends == {"float32": "passed", "int8": "failed"}, run.stderr
    assert run.metrics("float32")["value"] == run.metrics("int8")["value"] == 1
    assert run.metrics("int8")["samples_needed"] > 10


@pytest.mark.heavy
def test_detr_finds_a_drawn_stop_sign(project):
    from PIL import ImageDraw, ImageFont

    image = Image.new("RGB", (400, 300), "skyblue")
    draw = ImageDraw.Draw(image)
    draw.rectangle((145, 180, 155, 300), "grey")
    draw.regular_polygon((150, 120, 87), 8, fill="firebrick", outline="white", width=4)
    draw.text((150, 120), "STOP", "white", ImageFont.load_default(52), anchor="mm", stroke_width=1)
    image.save(project / "sign.png")
    boxes = {
        "images": [{"id": 1, "file_name": "sign.png"}],
        "annotations": [{"image_id": 1, "category_id": 13, "bbox": [70, 40, 160, 160]}],
        "categories": [{"id": 13, "name": "stop sign"}],
    }
    project.write("boxes.json", json.dumps(boxes))
    words = "--var", "data=boxes.json", "--var", "images=.", "--var", "loses=20%"
    run = project.cli("run", "detr", *words, "--strict", out="out")
    assert (run.code, run.metrics("float32")["map75"]) == (0, 1), run.stderr


@pytest.mark.heavy
def test_speech_hears_nothing_in_silence(project):
    import soundfile

    soundfile.write(project / "quiet.flac", np.zeros(8000), 8000)
    project.write("clips.tsv", "clip\twords\nquiet.flac\tgood morning\n")
    run = project.cli("run", "speech", "--var", "data=clips.tsv", out="out")
    assert (run.ends["float32"], run.metrics("int8")["reference_value"]) == ("failed", 1), run.stderr


def with_a_fault(model, fault):
    """Neither shows in one call on a text."""
    faulty = onnx.ModelProto()
    faulty.CopyFrom(model)
    graph = faulty.graph
    if fault == "cache":  # Two layers read each other's.
        names = {
            "past_key_values.10.value": "past_key_values.11.value",
            "past_key_values.11.value": "past_key_values.10.value",
        }
    else:  # Each call counts from 0.
        names = {"position_ids": "restarted"}
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    graph.node.insert(0, onnx.helper.make_node("Sub", ["position_ids", "lowest"], ["restarted"]))
    graph.node.insert(0, onnx.helper.make_node("ReduceMin", ["position_ids"], ["lowest"]))
    return faulty


@pytest.mark.heavy
def test_llm_passes_and_goes_red_on_a_fault_in_the_cache_or_the_positions(project):
    run = project.cli("run", "llm", "--strict", out="out")
    assert (run.code, run.load()["summary"]["passed"]) == (0, 8), run.stderr
    model = onnx.load(run["export-answers-alike"]["used"]["model"])
    for fault in ("cache", "positions"):
        onnx.save(with_a_fault(model, fault), project / "faulty.onnx")
        words = "--var", "fp32=faulty.onnx", "-k", "the-cache-changes-nothing[precision=fp32]"
        run = project.cli("run", "llm", *words, out=fault)
        assert (run.code, "before position 1 " in run.load()["cases"][0]["message"]) == (1, True), run.stderr


@pytest.mark.heavy
def test_llm_holds_a_gguf_against_the_same_reference(project):
    import huggingface_hub

    from gguf_models import save_gguf

    stated = yaml.safe_load((ROOT / "suites/llm/suite.yaml").read_text())["vars"]
    for name in ("config.json", "model.safetensors"):
        file = huggingface_hub.hf_hub_download(stated["repo"], name, revision=stated["revision"])
    save_gguf(Path(file).parent, project / "q8.gguf", "Q8_0")
    words = "--var", "int8=q8.gguf", "--var", "windows=2", "-k", "int8-*-alike"
    run = project.cli("run", "llm", "--strict", *words, out="out")
    assert list(run.ends.values()) == ["passed", "passed"], run.stderr
    assert run["int8-predicts-alike"]["used"]["runtime"] == "llama_cpp"
    assert run.metrics("int8-predicts-alike")["mean_kl"] > 1e-4
