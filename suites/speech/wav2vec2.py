"""What comes before and after wav2vec2."""

import itertools

# By id, as in the checkpoint's vocab.json. The first four are the blank and other tokens that spell nothing.
LETTERS = ["", "", "", "", *" ETAONIHSRDLUMWCFGYPBVK'XJQZ"]


def normalise(inputs):
    clips = inputs["input_values"]
    centred = clips - clips.mean(axis=1, keepdims=True)
    return {"input_values": centred / (clips.var(axis=1, keepdims=True) + 1e-7) ** 0.5}


def transcribe(outputs, inputs):
    """Greedy CTC: the likeliest letter of each frame, with repeats as one."""
    rows = outputs["logits"].argmax(axis=-1)
    return {"text": ["".join(LETTERS[each] for each, _ in itertools.groupby(row)).strip() for row in rows]}
