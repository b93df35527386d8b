"""Read segmentation masks, whose grey values or palette indices are class ids."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.wording import plural
from orchestrator.datasets.vision.image_files import open_image, read_turn
from orchestrator.datasets.vision.image_listing import find_images

VOID = 255  # VOC's masks have it on the borders of objects, where no class is right.
_WHITE, _WHITE_IN_16_BITS = 255, 65535
_STRAY_SHARE = 0.05  # Beside so many more white pixels, others are slips or blurred edges.


class Mask(NamedTuple):
    ids: Array
    turn: int | None  # This is the EXIF orientation that was applied, as for a photo.
    has_void: bool  # It holds 255, and has a palette in which that is not white.


def read_mask(path: Path, *, upright: bool) -> Mask:
    from PIL import ImageOps

    with open_image(path) as stored:
        if stored.format == "JPEG":
            raise DataError("JPEG blurs class ids; save masks as PNG")
        turn = read_turn(stored) if upright else None
        ids = np.asarray(ImageOps.exif_transpose(stored) if upright else stored)
        if ids.ndim == 3:
            colours = ids[..., : 1 if stored.mode == "LA" else 3]
            if (colours != colours[..., :1]).any():
                raise DataError("it holds colours, not class ids; save masks as grey or with a palette")
            ids = _apply_alpha(ids[..., 0], ids[..., -1]) if stored.mode.endswith("A") else ids[..., 0]
        if ids.max() == _WHITE_IN_16_BITS and np.isin(ids, (0, _WHITE_IN_16_BITS)).all():
            ids = np.where(ids, _WHITE, 0)
        has_void = stored.mode == "P" and (stored.getpalette() or [])[3 * VOID :] != [_WHITE] * 3 and VOID in ids
    return Mask(ids, turn, has_void)


def _apply_alpha(greys: Array, alpha: Array) -> Array:
    """Some tools paint a mask in one colour, and keep its shape in the alpha channel."""
    if (alpha == _WHITE).all():
        return greys
    if (greys == greys.flat[0]).all():
        return alpha
    if greys[alpha == 0].any():
        raise DataError("some of its class ids are transparent, and so may not be meant; save masks with no alpha")
    return greys


def is_white_the_foreground(used: Sequence[Path], folder: Path) -> bool:
    """Tell whether the masks mark one class with 255. If those in use hold 255, all in the folder have a say."""
    survey = _Survey()
    if not all(map(survey.add, used)) or not survey.white:
        return False
    for path in sorted({folder / name for name in find_images(folder, [])}.difference(used)):
        with contextlib.suppress(DataError):  # It isn't used, and so needn't be a mask.
            if not survey.add(path):
                return False
    if survey.odd_one:
        raise DataError(
            f"{survey.odd_one}, and other masks mark their class with 255; save them all with 0 and 255, or 0 and 1"
        )
    return True


class _Survey:
    white: bool = False
    odd_one: str | None = None  # This tells of the first mask with a value other than 0 and 255.

    def add(self, path: Path) -> bool:
        """Return False if this mask shows that 255 is no foreground: it has real classes beside 255, or above 1."""
        values = read_mask(path, upright=False).ids
        white, others = int((values == _WHITE).sum()), values[(values != 0) & (values != _WHITE)]
        self.white |= bool(white)
        if not others.size:
            return True
        self.odd_one = self.odd_one or f"{path} holds {int(others[0])} in {plural(others.size, 'pixel')}"
        return others.size < _STRAY_SHARE * white if white else bool(others.max() == 1)
