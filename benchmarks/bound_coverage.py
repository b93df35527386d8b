"""How often a metric's 95% bounds are wrong, over many samples of a population whose figures are known."""

from functools import partial

import simulations as populations
from timing import print_table

RARE_CLASS = {"kinds": (0.6, 0.35, 0.05), "only_in": 2}
TAGS = {"classes": ["O", "B-X", "I-X"]}
COMMON_LOSSES = [
    ("accuracy", "5% lost, 20% of the wrong gained", partial(populations.classes, losses=0.05, gains=0.2), 500, {}),
    ("f1", "5% lost, 20% of the wrong gained", partial(populations.classes, losses=0.05, gains=0.2), 500, {}),
    ("auc", "20% of class 1 put last", partial(populations.chances, losses=0.2), 300, {}),
    ("rmse", "20% with the wrong sign", partial(populations.numbers, losses=0.2), 300, {}),
]
RARE_LOSSES = [
    ("accuracy", "0.5% lost", partial(populations.classes, losses=0.005), 500, {}),
    ("accuracy", "1% of sentences lost whole", partial(populations.tokens, losses=0.01), 200, {}),
    ("f1", "a tenth of a rare class lost", partial(populations.classes, losses=0.1, **RARE_CLASS), 300, {}),
    ("iou", "1% of images lost whole", partial(populations.tokens, losses=0.01), 200, {}),
    ("auc", "2% of class 1 put last", partial(populations.chances, losses=0.02), 300, {}),
    ("rmse", "0.5% with the wrong sign", partial(populations.numbers, losses=0.005), 300, {}),
    ("pearson", "0.5% with the wrong sign", partial(populations.numbers, losses=0.005), 300, {}),
    ("spearman", "0.5% with the wrong sign", partial(populations.numbers, losses=0.005), 300, {}),
    ("wer", "a fifth of the long clips lost whole", partial(populations.transcripts, losses=0.2), 200, {}),
    ("bleu", "a fifth of the long texts lost whole", partial(populations.transcripts, losses=0.2), 200, {}),
    ("entity_f1", "1% of sentences lost whole", partial(populations.tokens, losses=0.01), 200, TAGS),
    ("map", "2% of images lost whole; 3 classes", partial(populations.photos, losses=0.02), 100, {}),
    ("map", "2% of images lost whole; 30 classes", partial(populations.photos, losses=0.02, kinds=30), 100, {}),
]


def row(trials, mode, about, population, count, options):
    wrong = populations.shares_wrong(mode, population, count, trials, trials * count, **options)
    return f"`{mode}`", about, count, f"{trials:,}", *(f"{share:.1%}" for share in wrong.values())


# With common losses a bound is tight, and it takes many trials to tell 5% from 7%.
rows = [(2000, *each) for each in COMMON_LOSSES] + [(200, *each) for each in RARE_LOSSES]
header = ["metric", "population", "samples", "trials", "`value`", "`relative`", "`drop`"]
print_table(header, (row(*each) for each in rows))
