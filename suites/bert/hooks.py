"""What turns a sentence's embedding into a score for each topic."""

from pathlib import Path

import numpy as np

# The float32 model's unit vectors for these, in the order of the suite's `classes`, are stored in topics.npy.
TOPICS = [
    "cooking food in the kitchen",
    "sport, athletes and matches",
    "the weather forecast",
    "computers and software",
    "money, banks and finance",
]


def score_topics(outputs, inputs):
    topics = np.load(Path(__file__).with_name("topics.npy"))
    return {"scores": outputs["embedding"] @ topics.T}
