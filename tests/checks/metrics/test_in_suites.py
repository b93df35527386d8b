"""Metrics on datasets and stored answers, through the command."""

import json

import numpy as np
import pytest
import soundfile
from PIL import Image

import oracles
from models import save_onnx

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
VOCABULARY = [*SPECIAL, "ada", "king", "saw", "paris", "##ian", "rome", "who", "where", "x"]
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def values(run):
    assert set(run.ends.values()) <= {"passed", "failed"}, run.stderr
    return {name: pytest.approx(run.metrics(name)["value"]) for name in run.ends}


def test_conll_whatever_the_batch_the_padding_and_the_way_it_was_saved(project):
    project.write("vocab.txt", "\n".join(VOCABULARY))
    clean = (
        "-DOCSTART- -X- O\n\nada N I-PER\nking N I-PER\nsaw V O\nparisian J I-LOC\n\nrome N I-LOC\n\n\u200b N I-LOC\n"
    )
    project.write("clean.txt", clean)
    project.write(
        "saved.txt",
        ("\ufeff# id = 1\n" + clean.replace(" ", "\t").replace("I-PER", "i-per") + "\t\n\n")
        .replace("\n", "\r\n")
        .encode(),
    )
    tags = [1, 0, 1, 1, 0, 1, 2, 0, 3, 1, 0, 0, 0, 0]  # It finds two of the four entities, and no other.
    project.write(
        "code.py",
        f"""
        import numpy as np
        def tag(input_ids): return np.eye(5)[np.array({tags})[input_ids]]
        def noisy(input_ids): return tag(input_ids) + 9 * (input_ids == 0)[..., None]
    """,
    )
    table = np.eye(5, dtype="f4")[tags]
    save_onnx(
        project / "fixed.onnx",
        "g (int64[2, 9] input_ids) => (float[2, 9, 5] y) { y = Gather(table, input_ids) }",
        {"table": table},
    )

    def case(name, file="clean.txt", batch=2, **keys):
        dataset = {"format": "conll", "file": file, "tokenizer": "vocab.txt", "classes": TAGS, "batch": batch}
        return {
            "name": name,
            "model": "code.py:tag",
            "dataset": dataset,
            "compare": {"mode": "entity_f1", "min": 0.6},
            **keys,
        }

    run = project.run(
        [
            case("clean"),
            case("alone", batch=1),
            case("saved", "saved.txt"),
            case("fixed", model="fixed.onnx"),
            case("regrouped", reference={"batch": 1}),
            case("padding", reference={"model": "code.py:noisy"}, compare="exact"),
            case("by word", compare={"mode": "top_k", "min_accuracy": 0.1}),
            case("names", compare={"mode": "accuracy", "ignore": 0, "min": 0.1}),
        ],
        "--strict",
    )
    assert run.code == 0, run.stderr
    for name in ("clean", "alone", "saved", "fixed", "regrouped"):
        assert (run.metrics(name)["value"], run.metrics(name)["samples"]) == (pytest.approx(2 / 3), 3)
    assert run.metrics("by word")["rows"] == 6
    assert run.metrics("names")["value"] == 1 / 5


def test_squad_finds_an_answer_in_any_window(project):
    project.write("vocab.txt", "\n".join(VOCABULARY))

    def paragraph(context, question, *answers):
        asked = {"id": question, "question": question, "answers": [{"text": each} for each in answers]}
        return {"context": context, "qas": [asked | ({} if answers else {"is_impossible": True})]}

    paragraphs = [
        paragraph("x " * 30 + "Ada  King saw" + " x" * 9, "who", "King", "Ada King"),
        paragraph("x ada king x", "who ada king", "ada"),
        paragraph("x " * 20, "where"),
    ]
    project.write("dev.json", json.dumps({"data": [{"paragraphs": paragraphs}]}))
    ends = {
        name: np.float32([word == mark or 0.4 * (word == "[CLS]") for word in VOCABULARY])
        for name, mark in (("s", "ada"), ("e", "king"))
    }
    for name, shape in (("open", "n, t"), ("fixed", "2, 12")):
        outputs = f"float[{shape}] start_logits, float[{shape}] end_logits"
        body = "start_logits = Gather(s, input_ids) end_logits = Gather(e, input_ids)"
        save_onnx(project / f"{name}.onnx", f"g (int64[{shape}] input_ids) => ({outputs}) {{ {body} }}", ends)
    dataset = {"format": "squad", "file": "dev.json", "tokenizer": "vocab.txt", "max_length": 12, "stride": 2}
    compare = [{"mode": "answer_f1", "min": 0.8}, {"mode": "answer_match", "min": 0.6}]
    ways = {"one": ("open", 1), "many": ("open", 4), "fixed": ("fixed", 2)}
    cases = [
        {
            "name": name,
            "model": f"{model}.onnx",
            "reference": {},
            "dataset": {**dataset, "batch": batch},
            "compare": compare,
        }
        for name, (model, batch) in ways.items()
    ]
    run = project.run(cases, "--strict")
    assert run.code == 0, run.stderr
    for name in ways:
        assert [run.metrics(name, i)["value"] for i in (0, 1)] == pytest.approx([(2 + 2 / 3) / 3, 2 / 3])
        assert run.metrics(name)["samples"] == 3
    audit = project.cli("audit", "suite.yaml", "-k", "many", out="out")
    assert {"zeros", "nan", "shuffled"} <= set(audit.load("audit.json")["cases"][0]["caught"])


def test_coco_through_a_hook_that_sees_its_samples(project):
    random = np.random.default_rng(0)
    truth, ids = oracles.labelled_boxes(random, 12, 3), random.permutation(12).tolist()
    found = oracles.detected_boxes(random, truth, 3)
    images, boxes = [], []
    (project / "photos").mkdir()
    for image_id, image in zip(ids, truth, strict=True):
        Image.new("RGB", (20 + image_id, 10)).save(project / f"photos/{image_id}.png")
        images.append({"id": image_id, "file_name": f"{image_id}.png", "width": 20 + image_id, "height": 10})
        for box, kind, crowd in zip(*(each.tolist() for each in image.values()), strict=True):
            size = [box[2] - box[0], box[3] - box[1]]
            boxes.append(
                {"image_id": image_id, "category_id": kind + 10, "bbox": box[:2] + size, "iscrowd": int(crowd)}
            )
    categories = [{"id": 10 + i, "name": name} for i, name in enumerate(["cat", "hot dog", "eel"])]
    project.write("boxes.json", json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    project.write("found.json", json.dumps(dict(zip(ids, found, strict=True)), default=np.ndarray.tolist))
    project.write(
        "code.py",
        """
        import json, pathlib
        FOUND = json.loads(pathlib.Path(__file__).with_name("found.json").read_text())
        def model(x): return x
        def detect(outputs, inputs, samples):
            assert all(each["width"] == 20 + each["id"] and each["file"].endswith(each["name"]) for each in samples)
            return {key: [FOUND[str(each["id"])][key] for each in samples] for key in ("boxes", "scores", "classes")}
        def blind(outputs, inputs, *, samples):
            return {key: [item[:1] for item in items] for key, items in detect(outputs, inputs, samples).items()}
    """,
    )
    dataset = {"format": "coco", "annotations": "boxes.json", "folder": "photos", "resize": [4, 4], "batch": 5}
    dataset["classes"] = ["Cat", "hot_dog", "eel", "N/A", "N/A"]
    keys = {"model": "code.py:model", "postprocess": "code.py:detect", "dataset": dataset}
    keys["compare"] = [{"mode": "map", "max_drop": 0.01}, {"mode": "detections", "min": 1}]
    cases = [
        {"name": "same", **keys, "reference": {"batch": 2}},
        {"name": "blind", **keys, "postprocess": "code.py:blind", "reference": {"postprocess": "code.py:detect"}},
    ]
    run = project.run(cases, "--strict")
    assert run.ends == {"same": "passed", "blind": "failed"}, run.stderr
    assert run.metrics("same")["value"] == pytest.approx(oracles.coco_figures(found, truth, ids)[0], abs=1e-9)
    worst = run["blind"]["checks"][0]["explanation"]["samples"][0]
    assert (
        worst["kind"] == "lost" and worst["text"].endswith(".png") and worst["truth"].startswith(("Cat", "hot", "eel"))
    )
    audit = project.cli("audit", "suite.yaml", "-k", "same", out="out")
    assert (audit.code, "zeros" in audit.load("audit.json")["cases"][0]["caught"]) == (0, True)


def test_masks_are_resized_with_their_images(project):
    ids = np.array([[0, 1, 2, 255]] * 2, "u1").repeat(2, 0).repeat(2, 1)
    for folder in ("photos/a", "photos/masks"):
        (project / folder).mkdir(parents=True)
    for name, mode in (("one", "P"), ("two", "RGB")):
        Image.fromarray(np.minimum(ids, 1)).save(project / f"photos/a/{name}.bmp")
        mask = Image.fromarray(ids).convert(mode)
        if mode == "P":
            mask.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
        mask.save(project / f"photos/masks/{name.upper()}.png")
    project.write("code.py", "def segment(image): return (image[:, 0] * 255).round().astype(int)")
    dataset = {"format": "images", "folder": "photos", "masks": "photos/masks", "resize": 2, "interpolation": "nearest"}
    compare = {"mode": "iou", "ignore": 255, "min": 0.4}
    run = project.run([{"name": "a", "model": "code.py:segment", "dataset": dataset, "compare": compare}], "--strict")
    assert (run.code, values(run)) == (0, {"a": (1 + 0.5 + 0) / 3})


def test_clips_of_any_format_rate_and_length(project):
    clips = {"a.wav": (8000, 1), "b.flac": (44100, 2), "c.ogg": (22050, 3)}
    for name, (rate, seconds) in clips.items():
        tone = np.sin(2 * np.pi * 440 * np.arange(rate * seconds) / rate)
        soundfile.write(project / name, np.stack([0.8 * tone, 0 * tone], axis=1), rate)
    project.write("clips.csv", "clip,words\n" + "".join(f"{name},{s} 440 0.4\n" for name, (_, s) in clips.items()))
    project.write(
        "code.py",
        """
        import numpy as np
        def pitch(clip): return abs(np.fft.rfft(clip)).argmax() * 16000 // len(clip)
        def say(clip): return f"{len(clip) / 16000:g} {pitch(clip)} {clip.std() * 2**0.5:.1f}"
        def hear(audio): return [say(clip) for clip in audio]
        def masked(input_values, attention_mask):
            return [say(clip[mask == 1]) for clip, mask in zip(input_values, attention_mask)]
    """,
    )
    save_onnx(project / "tensor.onnx", "g (float[n, t] x) => (float[n, t] y) { y = Identity(x) }")
    dataset = {"format": "audio", "file": "clips.csv", "column": "clip", "label": "words", "batch": 2}
    keys = {"model": "code.py:hear", "dataset": dataset, "compare": {"mode": "wer", "max": 0}}
    run = project.run(
        [
            {"name": "listed", **keys, "reference": {"batch": 3}},
            {"name": "padded", **keys, "model": "code.py:masked"},
            {"name": "neither", **keys, "model": "tensor.onnx"},
        ]
    )
    assert run.ends == {"listed": "passed", "padded": "passed", "neither": "data"}, run.stderr
    assert "`batch: 1`" in run["neither"]["message"]


def test_labels_of_any_kind_and_entries_of_any_size(project):
    project.write("table.csv", "text;number;word;code\na;0,5;a;007\nbb;2;b;1\n")
    project.write("labels.json", json.dumps([[0], [0, 1], [0, 1, 9]]))
    project.write(
        "code.py",
        """
        import numpy as np
        def entries():
            for size in (1, 2, 2, 3, 3):
                row = np.arange(size)[None]
                yield {"inputs": {"x": row}, "labels": row % 2, "expected": row}
        def same(x): return [row for row in x]
        def scores(x): return [np.eye(3)[row] for row in x]
        def labelled(): return ({"inputs": each["inputs"], "labels": each["labels"]} for each in entries())
        def length(text): return [float(len(each)) for each in text]
        def echo(text): return text
        def codes(text): return ["007", "01"]
        def count(x): return [np.arange(n) for n in x]
        def named(outputs, samples): return outputs
        def setting(inputs, samples=3): return {"text": inputs["text"][: 5 // samples * 2]}
    """,
    )

    def case(name, model, mode, dataset, **keys):
        gate = {"max": 0.9} if mode in ("mae", "wer") else {"min": 0.1}
        return {
            "name": name,
            "model": f"code.py:{model}",
            "dataset": dataset,
            "compare": {"mode": mode, **gate},
            **keys,
        }

    def table(label):
        return {"format": "text", "file": "table.csv", "column": "text", "label": label, "batch": 2}

    uneven = {"format": "python", "source": "code.py:entries", "batch": 2}
    run = project.run(
        [
            case("numbers", "length", "mae", table("number"), postprocess="code.py:named"),
            case("names", "echo", "accuracy", table("word"), preprocess="code.py:setting"),
            case("digits", "codes", "wer", table("code")),
            case("uneven", "same", "accuracy", uneven),
            case(
                "lists",
                "count",
                "accuracy",
                {"format": "arrays", "inputs": {"x": [1, 2, 3]}, "batch": 2},
                labels="labels.json",
            ),
            {
                "name": "stored",
                "actual": {"y": [[1], [1, 2]]},
                "labels": [[1.5], [1, 3]],
                "compare": {"mode": "mae", "max": 1},
            },
            case("exact", "same", "exact", uneven, compare="exact"),
            case(
                "top_k",
                "scores",
                "top_k",
                {**uneven, "source": "code.py:labelled"},
                compare={"mode": "top_k", "min_accuracy": 0.8},
            ),
            case("not a number", "length", "mae", table("word")),
        ]
    )
    assert [name for name, end in run.ends.items() if end != "passed"] == ["not a number"], run.stderr
    assert "table.csv:2: the label 'a'" in run["not a number"]["message"]
    wanted = {"numbers": 0.25, "names": 0.5, "digits": 0.5, "uneven": 9 / 11, "lists": 5 / 6, "stored": 0.5}
    assert {name: run.metrics(name)["value"] for name in wanted} == pytest.approx(wanted)
    assert (run.metrics("exact")["compared"], run.metrics("top_k")["correct"]) == (11, 9)


def test_a_malformed_file_is_named_with_its_line_or_entry(project):
    project.write("vocab.txt", "\n".join(VOCABULARY))
    project.write("code.py", "def model(**inputs): return [0]")
    (project / "photos").mkdir()
    Image.new("RGB", (4, 3), "red").save(project / "photos/a.png")
    project.write("noise.wav", "not sound")
    image, box = {"id": 1, "file_name": "a.png"}, {"image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1]}

    def coco(images=(image,), boxes=(box,)):
        return json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cat"}]})

    def squad(**asked):
        return json.dumps({"data": [{"paragraphs": [{"context": "x " * 500, "qas": [{"question": "who", **asked}]}]}]})

    formats = {
        "conll": ("file", {"tokenizer": "vocab.txt", "classes": TAGS}),
        "squad": ("file", {"tokenizer": "vocab.txt"}),
        "coco": ("annotations", {"folder": "photos"}),
        "audio": ("file", {"column": "clip", "label": "words"}),
    }
    files = [
        ("conll", "ada O\nking\n", ":2: 'king'"),
        ("conll", "ada O\n\nking I-PRE\n", ":3: 'king I-PRE': the label 'I-PRE' is not a class; did you mean 'I-PER'"),
        ("conll", "ada O\nking O rome O\n", ":2: 'king O rome O': it has 4 columns"),
        ("conll", "\n\n", "holds no sentences"),
        ("squad", squad(), "data[0].paragraphs[0].qas[0].answers: it is missing"),
        ("squad", squad(answers=[]), "qas[0] has no answer"),
        ("squad", squad(question="x " * 300, answers=[{"text": "x"}]), "qas[0]: the question leaves 81"),
        ("squad", '{"data":\n[', "line 2"),
        ("coco", coco(boxes=[box, {**box, "bbox": [1, 2, 3]}]), "annotations[1].bbox"),
        ("coco", coco(boxes=[{**box, "image_id": 2}]), "annotations[0]: no image has the id 2"),
        ("coco", coco(boxes=[{**box, "category_id": 2}]), "annotations[0]: no category"),
        ("coco", coco([image, image]), "2 images have the id 1"),
        ("coco", coco([{**image, "file_name": "b.png"}]), "images[0]"),
        ("coco", coco([{**image, "width": 3, "height": 4}]), "a.png is 4×3"),
        ("audio", "clip,words\nnoise.wav,a\nabsent.wav,b\n", ":3: no such file"),
        ("audio", "clip,words\nnoise.wav,a\n", "noise.wav is damaged"),
    ]
    datasets = []
    for i, (kind, text, _) in enumerate(files):
        key, others = formats[kind]
        datasets.append({"format": kind, key: project.write(f"{i}.txt", text).name, **others})
    datasets.append({"format": "images", "folder": "photos", "masks": "photos"})
    keys = {"model": "code.py:model", "compare": {"mode": "accuracy", "min": 1}}
    run = project.run([{"name": str(i), "dataset": dataset, **keys} for i, dataset in enumerate(datasets)])
    for i, words in enumerate([*(words for *_, words in files), "holds colours"]):
        assert (run.ends[str(i)], words in run[str(i)]["message"]) == ("data", True), run[str(i)]["message"]


def test_max_drop_passes_no_broken_model_on_chinese(project):
    labels = ["今天南京的天气很好。", "我们明天去公园散步。"]
    near, broken = ["今天北京的天气很好。", "我们明天去公园跑步。"], ["的的的的的的", "了了了了了了"]

    def case(name, answers, **check):
        sides = {"actual": {"y": answers}, "expected": {"y": near}, "labels": labels}
        return {"name": name, **sides, "compare": {"max_drop": 0.01, **check}}

    modes = ("bleu", "rouge", "wer", "answer_f1")
    cases = [case(f"{mode}-{i}", answers, mode=mode) for mode in modes for i, answers in enumerate((near, broken))]
    run = project.run([*cases, case("both-score-0", broken, mode="bleu", tokenize="13a")])
    assert [run.ends[each["name"]] for each in cases] == ["passed", "failed"] * len(modes), run.stderr
    assert run.ends["both-score-0"] != "passed" and "worthless" in run["both-score-0"]["message"]


def test_no_answer_passes_for_a_label_that_the_script_empties(project):
    check = {"labels": ["A", "A", "B", "<"], "compare": {"mode": "answer_match", "min": 0.9}}
    answers = {"right": ["a.", "A", "B", "<"], "silent": ["", "", "B", "<"], "other sign": ["A", "A", "B", ">"]}
    run = project.run([{"name": name, "actual": {"y": each}, **check} for name, each in answers.items()])
    assert run.ends == {"right": "passed", "silent": "failed", "other sign": "failed"}, run.stdout
    assert "`accuracy`" in run["silent"]["message"]
