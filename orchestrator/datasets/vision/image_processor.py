"""A checkpoint's image processor prepares images, and moves their masks in the same way."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.datasets.processors import Processor
from orchestrator.datasets.vision.image_files import Photo, scale_shorter_side
from orchestrator.datasets.vision.masks import VOID

_NEAREST = 0  # This is Pillow's number for it.


class ImageProcessor(Processor):
    auto_class, section, mask_name, takes = "AutoImageProcessor", "image_processor", "pixel_mask", "images"

    def _call(self, originals: Sequence[Photo]) -> Values:
        return self._join(self._own([self._convert(photo) for photo in originals]))

    def _convert(self, photo: Photo) -> Any:
        means: Any = getattr(self._own, "image_mean", None)
        converts_itself = getattr(self._own, "do_convert_rgb", False)  # Some lay a transparent image on white.
        image = photo.load() if converts_itself else photo.convert("L" if np.shape(means) == (1,) else "RGB")
        size = dict(getattr(self._own, "size", None) or {}) if getattr(self._own, "do_resize", False) else {}
        if size.get("shortest_edge") and not size.get("longest_edge"):
            scale_shorter_side(photo.size, size["shortest_edge"], photo.path)
        return image

    def fit_mask(self, ids: Array, path: Path) -> Array:
        """Send the mask through as an image of even greys, in which padding shows as 0 and blending as odd values."""
        classes, places = np.unique(ids, return_inverse=True)
        if len(classes) > 127:
            raise DataError(f"{path} holds {len(classes):,} classes, and `processor` can move at most 127 in a mask")
        greys = (2 * places + 2).astype(np.uint8).reshape(ids.shape)
        moved = self._move(np.dstack([greys] * 3), resample=_NEAREST)[..., 0]
        if not np.isin(moved, 2 * np.arange(len(classes)) + 2).all():
            raise self._refuse_masks("pads or blends its image, which leaves pixels with no label")
        if self.voids_a_class:
            classes = np.where(np.isin(classes, (0, VOID)), VOID, classes - 1)
        return np.asarray(classes[moved.astype(np.intp) // 2 - 1])

    @property
    def voids_a_class(self) -> bool:
        """Its model was trained with class 0 as unlabelled, and with each other class one lower."""
        return bool(getattr(self._own, "do_reduce_labels", False))

    def fit_photo(self, photo: Photo) -> Array:
        pixels = self._move(np.asarray(photo.convert("RGB"))).clip(0, 255).astype(np.uint8)
        return pixels[..., ::-1] if getattr(self._own, "do_flip_channel_order", False) else pixels

    def _move(self, pixels: Array, **settings: Any) -> Array:
        """Resize, crop and pad bytes of [height, width, 3], and leave their values alone."""
        from PIL import Image

        unscaled = {key: False for key in ("do_rescale", "do_normalize") if getattr(self._own, key, False)}
        with self._explaining("can't resize a mask as it does an image"):
            moved = next(iter(self._join(self._own([Image.fromarray(pixels)], **unscaled, **settings)).values()))
        if not (isinstance(moved, np.ndarray) and moved.ndim == 4 and moved.shape[:2] == (1, 3)):
            raise self._refuse_masks("doesn't keep an image in one piece")
        return np.asarray(moved[0].transpose(1, 2, 0))

    def _refuse_masks(self, why: str) -> DataError:
        return DataError(f"`masks` can't follow the `processor` {self._location}, which {why}; use `resize` and `crop`")
