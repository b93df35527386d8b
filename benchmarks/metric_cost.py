"""What `map` costs beside pycocotools, and what a bound adds to each metric."""

import time

import numpy as np

import orchestrator
from orchestrator.checks.gating import judging
from orchestrator.checks.gating.bounds import compute_bounds

import oracles
from timing import alternately, print_table

IMAGES, SAMPLES = 5000, 100_000
random, seconds_in_bounds = np.random.default_rng(0), []


def photos(strays):
    """As in COCO: 80 classes, and 7 boxes an image."""
    truth = oracles.labelled_boxes(random, IMAGES, 80, most=14)
    return *(oracles.detected_boxes(random, truth, 80, strays) for _ in range(2)), truth


def beside_pycocotools(found, _, truth):
    figures = []
    ours = lambda: figures.append(orchestrator.compare(found, mode="map", labels=truth, min=0).metrics["value"])  # noqa: E731
    seconds = alternately({"ours": ours, "theirs": lambda: figures.append(oracles.coco_figures(found, truth)[0])}, 3)
    assert np.ptp(figures) < 1e-9
    boxes = sum(len(image["scores"]) for image in found)
    return (
        f"{boxes:,}",
        f"{seconds['ours']:.2f}",
        f"{seconds['theirs']:.2f}",
        f"{seconds['theirs'] / seconds['ours']:.1f}×",
    )


def noisy(labels, others):
    return *(np.where(random.random(labels.shape) < 0.9, labels, others()) for _ in range(2)), labels


def ids(kinds, *shape):
    return noisy(random.integers(0, kinds, (SAMPLES, *shape)), lambda: random.integers(0, kinds, (SAMPLES, *shape)))


def numbers(labels):
    return labels + random.normal(size=SAMPLES), labels + random.normal(size=SAMPLES), labels


def texts():
    lengths = random.integers(3, 21, SAMPLES)
    return [
        [" ".join(map(str, row[:n])) for row, n in zip(side.tolist(), lengths, strict=True)] for side in ids(999, 20)
    ]


def timed_bounds(*args):
    """Timed from within, since the difference between two whole runs would be mostly noise."""
    start = time.perf_counter()
    found = compute_bounds(*args)
    seconds_in_bounds.append(time.perf_counter() - start)
    return found


def with_a_bound(mode, data, **options):
    answers, reference, labels = data
    start = time.perf_counter()
    orchestrator.compare(answers, reference, mode, labels=labels, max_drop=0.1, confidence=0.95, **options)
    whole, bound = time.perf_counter() - start, seconds_in_bounds.pop()
    return f"`{mode}`", f"{len(labels):,}", f"{whole - bound:.1f}", f"{bound:.1f}"


def bounds():
    yield with_a_bound("map", dense)
    yield with_a_bound("accuracy", ids(1000))
    yield with_a_bound("f1", ids(1000))
    yield with_a_bound("iou", ids(21, 8))
    yield with_a_bound("auc", numbers(random.integers(0, 2, SAMPLES)))
    yield from (with_a_bound(mode, numbers(random.normal(size=SAMPLES))) for mode in ("rmse", "pearson", "spearman"))
    yield with_a_bound("entity_f1", ids(3, 12), classes=["O", "B-X", "I-X"])
    said = texts()
    yield from (with_a_bound(mode, said) for mode in ("wer", "bleu", "rouge", "answer_f1"))


dense, judging.compute_bounds = photos(186), timed_bounds
print_table(
    ["detections", "orchestrator, s", "pycocotools, s", "ratio"],
    [beside_pycocotools(*each) for each in (photos(2), dense)],
)
print_table(["metric", "samples", "both sides, s", "the bound adds, s"], bounds())
