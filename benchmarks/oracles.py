"""The libraries that define the metrics, and made-up data that is awkward for them."""

import contextlib
import io

import numpy as np


def coco_figures(found, truth, ids=None):
    """pycocotools' mAP, and that at 0.5 and 0.75, for a list of images on each side with boxes as xyxy."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    ids = ids or range(1, len(truth) + 1)

    def entries(images, key, field):
        for image_id, image in zip(ids, images, strict=True):
            for (left, top, right, bottom), kind, extra in zip(
                image["boxes"], image["classes"], image[key], strict=True
            ):
                box = [float(each) for each in (left, top, right - left, bottom - top)]
                yield {
                    "image_id": image_id,
                    "category_id": int(kind),
                    "bbox": box,
                    "area": box[2] * box[3],
                    field: extra,
                }

    boxes = [{**each, "id": i} for i, each in enumerate(entries(truth, "crowd", "iscrowd"), 1)]
    kinds = sorted({int(kind) for image in [*truth, *found] for kind in image["classes"]})
    labels = COCO()
    labels.dataset = {
        "info": {},
        "images": [{"id": each} for each in ids],
        "annotations": boxes,
        "categories": [{"id": kind} for kind in kinds],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        labels.createIndex()
        evaluation = COCOeval(labels, labels.loadRes(list(entries(found, "scores", "score"))), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[:3].tolist()


def conlleval_f1(answers, labels):
    import conlleval

    lines = []
    for answer, label in zip(answers, labels, strict=True):
        lines += [*(f"word {wanted} {said}" for said, wanted in zip(answer, label, strict=True)), ""]
    return conlleval.evaluate(lines)["overall"]["chunks"]["evals"]["f1"]


def squad_figures(answers, labels):
    """F1 and exact match, by SQuAD's script as torchmetrics carries it."""
    from torchmetrics.functional.text import squad

    figures = [
        squad({"id": "", "prediction_text": answer}, {"id": "", "answers": {"text": list(texts)}})
        for answer, texts in zip(answers, labels, strict=True)
    ]
    return [np.mean([each[name].item() for each in figures]) / 100 for name in ("f1", "exact_match")]


def trec_figures(scores, grades, k):
    """pytrec_eval's nDCG, reciprocal rank and recall at k. Both arguments map queries to maps from documents."""
    import pytrec_eval

    judged = {query: each for query, each in grades.items() if any(grade > 0 for grade in each.values())}
    found = pytrec_eval.RelevanceEvaluator(judged, {f"ndcg_cut.{k}", "recip_rank", f"recall.{k}"}).evaluate(scores)
    rows = [
        (x[f"ndcg_cut_{k}"], x["recip_rank"] * (x["recip_rank"] >= 1 / k), x[f"recall_{k}"]) for x in found.values()
    ]
    return np.mean(rows, axis=0).tolist()


def labelled_boxes(random, images, classes, most=8):
    """On a coarse grid, so that overlaps tie. Some images are empty, and some boxes are crowds."""
    truth = []
    for count in random.integers(0, most + 1, images):
        starts = random.integers(0, 12, (count, 2)) * 10.0
        boxes = np.hstack([starts, starts + random.integers(2, 8, (count, 2)) * 10])
        truth.append(
            {"boxes": boxes, "classes": random.integers(0, classes, count), "crowd": random.random(count) < 0.1}
        )
    return truth


def detected_boxes(random, truth, classes, strays=4):
    """Most boxes are found, some twice and a little off, beside strays of any class. Scores tie."""
    found = []
    for image, stray in zip(truth, labelled_boxes(random, len(truth), classes + 1, strays), strict=True):
        seen = np.repeat(np.arange(len(image["boxes"])), random.choice(3, len(image["boxes"]), p=[0.15, 0.7, 0.15]))
        boxes = np.vstack([image["boxes"][seen] + random.integers(-1, 2, (len(seen), 4)) * 2.5, stray["boxes"]])
        scores = np.append(random.uniform(0.3, 1, len(seen)), random.uniform(0, 0.6, len(stray["boxes"]))).round(2)
        found.append({"boxes": boxes, "scores": scores, "classes": np.append(image["classes"][seen], stray["classes"])})
    return found
