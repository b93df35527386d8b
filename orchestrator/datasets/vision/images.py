"""The `images` format reads a folder of images, each with a class or a mask."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.datasets.batches import DataBatch
from orchestrator.datasets.vision.image_listing import find_images, find_masks, list_images
from orchestrator.datasets.vision.pixels import PixelsDataset
from orchestrator.specs.paths import FilePath, require_file
from orchestrator.tensors.files.tensor_files import explain_read_errors
from orchestrator.tensors.from_specs import Opener


class ImagesDataset(PixelsDataset):
    format: Literal["images"]
    labels: FilePath | None = Field(None, description="Lines of `file index`. Without it, sub-folders are classes.")
    masks: FilePath | None = Field(None, description="A folder of label images with the same stems.")

    may_hold = ("labels",)

    @model_validator(mode="after")
    def _require_one_kind_of_labels(self) -> Self:
        if self.labels and self.masks:
            raise ValueError("give `labels` or `masks`, not both")
        return self

    def states(self) -> set[str]:
        return {"labels"} if self.labels or self.masks else set()

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        return self._read_with_masks(Path(self.masks), opener) if self.masks else self._read_with_classes(opener)

    def _read_with_classes(self, opener: Opener) -> Iterator[DataBatch]:
        labels = opener.fetch(self.labels) if self.labels else None
        images = list_images(Path(self.folder), labels, opener.notices, self.limit)
        classes = {index: file.partition("/")[0] for file, index in images if index is not None and not labels}
        for some in self._cut_into_batches(images):
            batch = self._read_batch([file for file, _ in some], len(images), opener)
            ids = None if some[0][1] is None else np.array([label for _, label in some], np.int64)
            yield batch.replace_samples(labels=ids, classes=classes, labels_are_optional=labels is None)

    def _read_with_masks(self, folder: Path, opener: Opener) -> Iterator[DataBatch]:
        files = find_images(Path(self.folder), opener.notices, but=folder)
        masks = find_masks(files[: self.limit], folder, opener.notices, are_all=len(files) == self._cap(len(files)))
        for some in self._cut_into_batches(files):
            batch = self._read_batch(some, len(files), opener)
            pairs = zip(some, batch.samples.details or (), strict=True)
            labels = np.stack([self._load_mask(folder / masks[file], size) for file, size in pairs])
            yield batch.replace_samples(labels=labels)

    def _load_mask(self, path: Path, image: dict[str, Any]) -> Array:
        """Read a mask, resized and cropped as its image is. A palette's indices are the classes."""
        from PIL import Image, ImageOps

        require_file(path)
        with explain_read_errors(path), Image.open(path) as stored:
            if stored.format == "JPEG":
                raise DataError("JPEG blurs class ids; save masks as PNG")
            ids = np.asarray(ImageOps.exif_transpose(stored))
            if ids.ndim == 3:
                colours = ids[..., : 1 if stored.mode == "LA" else 3]
                if (colours != colours[..., :1]).any():
                    raise DataError("it holds colours, not class ids; save masks as grey or with a palette")
                ids = ids[..., 0]
        if ids.shape != (image["height"], image["width"]):
            sizes = f"{ids.shape[1]}×{ids.shape[0]}, and its image is {image['width']}×{image['height']}"
            raise DataError(f"{path} is {sizes}")
        return self._fit(Image.fromarray(ids.astype(np.int32)), "nearest", path).astype(np.int64)
