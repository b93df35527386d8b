"""Turns wav2vec2's logits into words."""

import itertools

# By id, as in the checkpoint's vocab.json. The first four are the blank and other tokens that spell nothing.
LETTERS = ["", "", "", "", *" ETAONIHSRDLUMWCFGYPBVK'XJQZ"]


def transcribe(outputs, inputs):
    """Greedy CTC: the likeliest letter of each frame, with repeats as one."""
    rows = outputs["logits"].argmax(axis=-1)
    return {"text": ["".join(LETTERS[each] for each, _ in itertools.groupby(row)).strip() for row in rows]}
