"""Read segmentation masks, whose grey values or palette indices are class ids."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.datasets.vision.image_files import read_turn
from orchestrator.specs.paths import require_file
from orchestrator.tensors.files.tensor_files import explain_read_errors

VOID = 255  # VOC's masks have it on the borders of objects, where no class is right.
_WHITE = 255


class Mask(NamedTuple):
    ids: Array
    turn: int | None  # This is the EXIF orientation that was applied, as for a photo.
    has_void: bool  # It holds 255, and has a palette in which that is not white.


def read_mask(path: Path, *, upright: bool) -> Mask:
    from PIL import Image, ImageOps

    require_file(path)
    with explain_read_errors(path), Image.open(path) as stored:
        if stored.format == "JPEG":
            raise DataError("JPEG blurs class ids; save masks as PNG")
        turn = read_turn(stored) if upright else None
        ids = np.asarray(ImageOps.exif_transpose(stored) if upright else stored)
        if ids.ndim == 3:
            colours = ids[..., : 1 if stored.mode == "LA" else 3]
            if (colours != colours[..., :1]).any():
                raise DataError("it holds colours, not class ids; save masks as grey or with a palette")
            ids = ids[..., 0]
        has_void = stored.mode == "P" and (stored.getpalette() or [])[3 * VOID :] != [_WHITE] * 3 and VOID in ids
    return Mask(ids, turn, has_void)


def are_black_and_white(paths: Iterable[Path]) -> bool:
    """Tell whether the masks hold only 0 and 255, and so mark one class and its background."""
    has_white = False
    for path in paths:
        values = read_mask(path, upright=False).ids
        if ((values != 0) & (values != _WHITE)).any():
            return False
        has_white |= bool(values.any())
    return has_white
