"""A checkpoint of transformers declares no dtypes or shapes, and hardly any input as required. Its config tells."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from orchestrator.tensors.plain.signature import Shape, TensorInfo
from orchestrator.tensors.plain.token_inputs import IDS


def complete_inputs(declared: Sequence[TensorInfo], config: dict[str, Any]) -> list[TensorInfo]:
    """Return the inputs, with the usual ones required and described."""
    shapes, names = _list_usual_shapes(config), [info.name for info in declared]
    usual = [name for name in names if name in shapes]
    if "vision_config" not in config:  # Otherwise it takes a text with each image, as CLIP does.
        usual = usual[:1]
    return [
        dataclasses.replace(
            info, dtype=np.dtype("int64" if info.name == IDS else "float32"), shape=shapes[info.name], required=True
        )
        if info.name in usual
        else info
        for info in declared
    ]


def _list_usual_shapes(config: dict[str, Any]) -> dict[str, Shape]:
    vision = config.get("vision_config") or config
    size = vision.get("image_size")
    height, width = size if isinstance(size, list) and len(size) == 2 else (size or "height", size or "width")
    return {
        IDS: ("batch", "tokens"),
        "pixel_values": ("batch", vision.get("num_channels") or 3, height, width),
        "input_values": ("batch", "samples"),
    }
