"""Populations in which a model is a little worse than its reference, to see how often a bound on a sample is wrong.

Each gives, for a number of samples, the model's answers, the reference's and the labels.
"""

import numpy as np

import orchestrator

from oracles import detected_boxes, labelled_boxes

WORDS = np.array([f"w{i}" for i in range(50)])


def classes(random, count, losses, gains=0.0, kinds=(0.5, 0.5), only_in=None):
    labels = random.choice(len(kinds), count, p=kinds)
    wrong = (labels + 1) % len(kinds)
    reference = np.where(random.random(count) < 0.9, labels, wrong)
    is_lost = (random.random(count) < losses) & (labels == only_in if only_in is not None else True)
    return np.where(is_lost, wrong, np.where(random.random(count) < gains, labels, reference)), reference, labels


def tokens(random, count, losses):
    """A loss takes a whole sentence."""
    labels = random.integers(0, 3, (count, 20))
    reference = np.where(random.random(labels.shape) < 0.95, labels, (labels + 1) % 3)
    return np.where(random.random((count, 1)) < losses, (labels + 2) % 3, reference), reference, labels


def transcripts(random, count, losses):
    """One clip in twenty is ten times as long, and only those are ever lost, each as a whole."""
    lengths = np.where(random.random(count) < 0.05, 60, 6)
    labels = [random.choice(WORDS, length) for length in lengths]
    reference = [" ".join(np.where(random.random(len(words)) < 0.05, "x", words)) for words in labels]
    is_lost = (lengths > 6) & (random.random(count) < losses)
    return np.where(is_lost, "", reference), np.array(reference), np.array([" ".join(words) for words in labels])


def numbers(random, count, losses):
    """A loss is the label's opposite."""
    labels = random.normal(size=count)
    reference = labels + random.normal(0, 0.3, count)
    return (
        np.where(random.random(count) < losses, -labels, reference + random.normal(0, 0.02, count)),
        reference,
        labels,
    )


def chances(random, count, losses):
    """A fifth of the samples are of class 1, and a loss puts one of those last."""
    labels = (random.random(count) < 0.2).astype(int)
    reference = 2.5 * labels + random.normal(size=count)
    return np.where((random.random(count) < losses) & (labels == 1), -5.5, reference), reference, labels


def photos(random, count, losses, kinds=3):
    """A loss takes all boxes of an image."""
    labels = labelled_boxes(random, count, kinds)
    reference = detected_boxes(random, labels, kinds)
    nothing = {"boxes": np.empty((0, 4)), "scores": np.empty(0), "classes": np.empty(0, int)}
    return [nothing if random.random() < losses else image for image in reference], reference, labels


def figures(mode, population, count, random, **options):
    answers, reference, labels = population(random, count)
    return orchestrator.compare(answers, reference, mode, labels=labels, max_drop=0, **options).metrics


def shares_wrong(mode, population, count, trials, whole, **options):
    """How often each 95% bound flatters the figure of the population, which is taken from `whole` samples."""
    random = np.random.default_rng(0)
    truth = figures(mode, population, whole, random, **options)
    sign = -1 if mode in ("wer", "cer", "mae", "rmse") else 1
    signs = {"value": sign, "relative": sign, "drop": -1}
    drawn = [figures(mode, population, count, random, confidence=0.95, **options) for _ in range(trials)]
    return {
        name: np.mean([sign * each.get(f"{name}_bound", -sign * np.inf) > sign * truth[name] for each in drawn])
        for name, sign in signs.items()
    }
