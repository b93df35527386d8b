"""Turns DETR's hundred queries into boxes."""

from scipy.special import softmax


def detect(outputs, inputs, samples):
    """Its boxes are centres and sizes on 0…1, and its last class stands for no object."""
    chances = softmax(outputs["logits"], axis=-1)[..., :-1]
    sizes = [[[sample["width"], sample["height"]] * 2] for sample in samples]
    return {"boxes": outputs["pred_boxes"] * sizes, "scores": chances.max(axis=-1), "classes": chances.argmax(axis=-1)}
