"""A shipped suite's figures, beside the defining library's on the answers of a plain ONNX Runtime loop.

task_figures.py ner data=eng.testb
task_figures.py detr data=instances_val2017.json images=val2017
"""

import csv
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

import orchestrator

import oracles
from timing import print_table


def ner(infer, data):
    tokenizer = transformers.AutoTokenizer.from_pretrained("dslim/bert-base-NER")
    tags = transformers.AutoConfig.from_pretrained("dslim/bert-base-NER").id2label
    answers, labels = [], []
    for block in Path(data).read_text().strip().split("\n\n"):
        words, *_, wanted = zip(*map(str.split, block.splitlines()), strict=True)
        if words[0] != "-DOCSTART-":
            tokens = tokenizer(list(words), is_split_into_words=True, return_tensors="np")
            best = infer(tokens)[0][0].argmax(axis=-1)
            answers.append([tags[best[tokens.word_to_tokens(i).start]] for i in range(len(words))])
            labels.append(wanted)
    return {"entity_f1": oracles.conlleval_f1(answers, labels)}


def squad(infer, data):
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilbert-base-cased-distilled-squad")
    windows = {"truncation": "only_second", "max_length": 384, "stride": 128, "return_overflowing_tokens": True}
    answers, labels = [], []
    for paragraph in (each for article in json.loads(Path(data).read_text())["data"] for each in article["paragraphs"]):
        for asked in paragraph["qas"]:
            spans = []
            for window in tokenizer(asked["question"].strip(), paragraph["context"], **windows).encodings:
                tokens = {"input_ids": np.array([window.ids]), "attention_mask": np.array([window.attention_mask])}
                (starts,), (ends,) = (each.tolist() for each in infer(tokens))
                offsets, inside = window.offsets, [i for i, part in enumerate(window.sequence_ids) if part == 1]
                pairs = ((i, j) for i in inside for j in range(i, min(i + 30, inside[-1] + 1)))
                spans += [(starts[i] + ends[j], offsets[i][0], offsets[j][1]) for i, j in pairs]
            _, start, end = max(spans)
            answers.append(paragraph["context"][start:end])
            labels.append([each["text"] for each in asked["answers"]])
    return dict(zip(("answer_f1", "answer_match"), oracles.squad_figures(answers, labels), strict=True))


def detr(infer, data, images):
    from PIL import Image
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    processor = transformers.DetrImageProcessorPil.from_pretrained("facebook/detr-resnet-50")
    truth, found = COCO(data), []
    for image in truth.imgs.values():
        photo = Image.open(Path(images, image["file_name"])).convert("RGB")
        logits, boxes = map(torch.from_numpy, infer(processor(photo, return_tensors="np")))
        outputs = transformers.utils.ModelOutput(logits=logits, pred_boxes=boxes)
        (seen,) = processor.post_process_object_detection(outputs, 0, [(photo.height, photo.width)])
        for (x, y, right, bottom), score, kind in zip(
            *(seen[key].tolist() for key in ("boxes", "scores", "labels")), strict=True
        ):
            found.append(
                {"image_id": image["id"], "category_id": kind, "bbox": [x, y, right - x, bottom - y], "score": score}
            )
    evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return {"map": evaluation.stats[0]}


def speech(infer, data):
    import jiwer
    import soundfile

    processor = transformers.AutoProcessor.from_pretrained("facebook/wav2vec2-base-960h")
    rows, answers = list(csv.DictReader(Path(data).read_text().splitlines(), delimiter="\t")), []
    for row in rows:
        sound, rate = soundfile.read(Path(data).with_name(row["clip"]))
        (logits,) = infer(processor(sound, sampling_rate=rate, return_tensors="np"))
        answers += processor.batch_decode(logits.argmax(axis=-1))
    return {"wer": jiwer.wer([row["words"] for row in rows], answers)}


def plain_loop(model):
    import onnxruntime

    session = onnxruntime.InferenceSession(model)
    return lambda inputs: session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})


suite, given = sys.argv[1], dict(each.split("=", 1) for each in sys.argv[2:])
with tempfile.TemporaryDirectory() as out:
    float32, int8 = orchestrator.run(suite, out=out, variables=given).cases
for case in (float32, int8):
    print(case.id, case.status, *(f"\n  {check.title}: {check.message}" for check in case.checks))
theirs = {"ner": ner, "squad": squad, "detr": detr, "speech": speech}[suite](plain_loop(float32.used.model), **given)
rows = [(suite, each.mode, f"{each.metrics['value']:.6f}", f"{theirs[each.mode]:.6f}") for each in float32.checks]
print_table(["suite", "metric", "orchestrator", "library"], rows)
