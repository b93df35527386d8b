"""The `images` format reads a folder of images, each with a class or a mask."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice
from orchestrator.datasets.batches import DataBatch
from orchestrator.datasets.table import Classes
from orchestrator.datasets.vision.image_files import Photo
from orchestrator.datasets.vision.image_labels import interleave, label_by_file, label_by_subfolder
from orchestrator.datasets.vision.image_listing import DIFFICULT, Labelled, find_images, find_masks, read_stem_list
from orchestrator.datasets.vision.masks import VOID, Mask, is_white_the_foreground, read_mask
from orchestrator.datasets.vision.pixels import PixelsDataset
from orchestrator.specs.paths import FilePath
from orchestrator.tensors.from_specs import Opener


class ImagesDataset(PixelsDataset):
    format: Literal["images"]
    labels: FilePath | None = Field(None, description="Lines of `file index`. Without it, sub-folders are classes.")
    masks: FilePath | None = Field(None, description="A folder of label images with the same stems.")
    classes: Classes | Literal["sorted"] | None = Field(None, description="The sub-folders, in the model's order.")
    list: FilePath | None = Field(None, description="A file with the stems of the images to use.")

    may_hold = ("labels",)

    @model_validator(mode="after")
    def _require_one_kind_of_labels(self) -> Self:
        if len(keys := [key for key in ("labels", "masks", "classes") if getattr(self, key)]) > 1:
            raise ValueError(f"give `{keys[0]}` or `{keys[1]}`, not both")
        return self

    def states(self) -> set[str]:
        return {"labels"} if self.labels or self.masks else set()

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        return self._read_with_masks(Path(self.masks), opener) if self.masks else self._read_with_classes(opener)

    def _list_images(self, opener: Opener, *others: Path | None) -> Labelled:
        """Return the images to use, with any labels that `list` has. `others` may lie among them, and are none."""
        stems, folder = opener.fetch(self.list) if self.list else None, Path(self.folder)
        files = find_images(folder, [] if stems else opener.notices, but=others)
        return read_stem_list(stems, files, folder) if stems else [(file, None) for file in files]

    def _read_with_classes(self, opener: Opener) -> Iterator[DataBatch]:
        labels, folder = opener.fetch(self.labels) if self.labels else None, Path(self.folder)
        images, classes, unlabelled = self._list_images(opener, labels), dict[int, str](), None
        files = [file for file, _ in images]
        if labels and self.list:
            images = label_by_file(find_images(folder, [], but=[labels]), folder, labels, None, wanted=files)
        elif labels:
            images = label_by_file(files, folder, labels, self.limit)
        elif images[0][1] is None or self.classes:
            images, classes = label_by_subfolder(files, folder, self.classes)
            images = interleave(images, self.limit)
        else:
            unlabelled = DIFFICULT
        preparation = self._choose_preparation(opener)
        for some in self._cut_into_batches(images):
            names = [file for file, _ in some]
            batch = self._build_batch(names, [self._open(folder / x) for x in names], len(images), preparation)
            ids = None if some[0][1] is None else np.array([label for _, label in some], np.int64)
            yield batch.replace_samples(
                labels=ids, classes=classes, unlabelled=unlabelled, labels_are_optional=labels is None
            )

    def _read_with_masks(self, folder: Path, opener: Opener) -> Iterator[DataBatch]:
        files = [file for file, _ in self._list_images(opener, folder)]
        are_all = not self.list and len(files) == self._cap(len(files))
        found = find_masks(files[: self.limit], folder, opener.notices, are_all=are_all)
        are_binary = is_white_the_foreground([folder / mask for mask in found.values()], folder)
        preparation, ends = self._choose_preparation(opener), set[int]()
        for some in self._cut_into_batches(files):
            photos, labels, has_void = [self._open(Path(self.folder, file)) for file in some], [], False
            batch = self._build_batch(some, photos, len(files), preparation)
            for file, photo in zip(some, photos, strict=True):
                mask = self._read_mask(path := folder / found[file], photo)
                labels.append(preparation.fit_mask(mask.ids != 0 if are_binary else mask.ids, path).astype(np.int64))
                has_void |= mask.has_void or preparation.voids_a_class
            if len({each.shape for each in labels}) > 1:
                raise DataError(f"the masks of {some[0]} and the rest of its batch differ in size; set `batch: 1`")
            ends |= {int(end) for each in labels for end in (each.min(), each.max())}
            yield batch.replace_samples(labels=np.stack(labels), unlabelled=VOID if has_void else None)
        if ends == {0}:
            text = f"every pixel of the masks used from {folder} is 0, so a model that finds nothing would be perfect"
            opener.notices.append(Notice(text, Code.ZEROS_PASS))

    def _read_mask(self, path: Path, photo: Photo) -> Mask:
        mask = read_mask(path, upright=self.upright is not False)
        height, width = mask.ids.shape
        if self.upright is None and mask.turn != photo.turn:
            photo.require_labels_upright((width, height), "its mask was")
        if (width, height) != photo.size:
            raise DataError(f"{path} is {width}×{height}, and its image is {photo.size[0]}×{photo.size[1]}")
        return mask
