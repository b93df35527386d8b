"""What turns the model's token vectors into something worth checking."""

from pathlib import Path

import numpy as np

# The float32 model's embeddings of these, in the order of the suite's `classes`, are stored in topics.npy.
TOPICS = [
    "cooking food in the kitchen",
    "sport, athletes and matches",
    "the weather forecast",
    "computers and software",
    "money, banks and finance",
]


def embed(outputs, inputs):
    """One unit vector for each sentence: the mean over its tokens, without the padding."""
    mask = inputs["attention_mask"][..., None].astype(np.float32)
    mean = (outputs["last_hidden_state"] * mask).sum(axis=1) / mask.sum(axis=1)
    return {"embedding": mean / np.linalg.norm(mean, axis=1, keepdims=True)}


def score_topics(outputs, inputs):
    topics = np.load(Path(__file__).with_name("topics.npy"))
    return {"scores": embed(outputs, inputs)["embedding"] @ topics.T}
