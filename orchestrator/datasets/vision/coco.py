"""The `coco` format reads COCO's JSON of boxes, with its folder of images."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from orchestrator.common.dtypes import Array, PerSample
from orchestrator.common.errors import DataError
from orchestrator.common.wording import suggest
from orchestrator.datasets.batches import DataBatch
from orchestrator.datasets.json_entries import Entry, read_entries
from orchestrator.datasets.vision.pixels import PixelsDataset
from orchestrator.specs.paths import FilePath
from orchestrator.specs.tensor_specs import Text
from orchestrator.tensors.from_specs import Opener


class _Image(Entry):
    id: int | str = Field(union_mode="left_to_right")
    file_name: str = Field(pattern=r"^[^\x00]+$")
    width: int | None = None
    height: int | None = None


class _Annotation(Entry):
    image_id: int | str = Field(union_mode="left_to_right")
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: bool = False


class _Category(Entry):
    id: int = Field(ge=-(2**31), lt=2**31)
    name: str


class _CocoFile(Entry):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


class CocoDataset(PixelsDataset):
    format: Literal["coco"]
    annotations: FilePath = Field(description="COCO's JSON, such as `instances_val2017.json`.")
    classes: list[Text] | None = Field(None, description="The model's, in index order. Otherwise they are the ids.")

    always_holds = ("labels",)

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        path = opener.fetch(self.annotations)
        file = read_entries(path, _CocoFile, "COCO")
        by_image, index_of = _group_by_image(file, path), self._index_categories(file, path)
        names = dict(enumerate(self.classes)) if self.classes else {each.id: each.name for each in file.categories}
        places = {each: i for i, each in enumerate(sorted(by_image, key=lambda each: (isinstance(each, str), each)))}
        for i, image in enumerate(file.images[: self.limit]):  # Before any model time is spent.
            if not Path(self.folder, image.file_name).is_file():
                raise DataError(f"{path}: images[{i}]: {self.folder} has no file {image.file_name!r}")
        for images in self._cut_into_batches(file.images):
            batch = self._read_batch([image.file_name for image in images], len(file.images), opener)
            details = [found | {"id": x.id} for x, found in zip(images, batch.samples.details or (), strict=True)]
            for image, found in zip(images, details, strict=True):
                width, height = found["width"], found["height"]
                if (image.width or width, image.height or height) != (width, height):
                    size = f"{width}×{height}, and {path} says {image.width}×{image.height}"
                    raise DataError(f"{found['file']} is {size}, so its boxes wouldn't fit")
            labels = PerSample(_build_label(by_image[image.id], index_of, places[image.id]) for image in images)
            yield batch.replace_samples(details=details, labels=labels, classes=names, labels_are_optional=True)

    def _index_categories(self, file: _CocoFile, path: Path) -> dict[int, int]:
        """Return the model's class for each category that has a box."""
        names = {each.id: each.name for each in file.categories}
        used = {}
        for i, box in enumerate(file.annotations):
            if box.category_id not in names:
                raise DataError(f"{path}: annotations[{i}]: no category has the id {box.category_id}")
            used[box.category_id] = names[box.category_id]
        if self.classes is None:
            return {each: each for each in used}
        plain = [_simplify(name) for name in self.classes]
        counts, places = Counter(plain), {name: i for i, name in enumerate(plain)}
        for name in used.values():
            if (count := counts[_simplify(name)]) != 1:
                why = f"lists {name!r} {count} times" if count else f"lacks {name!r}; {suggest(name, self.classes)}"
                raise DataError(f"{path} has boxes of a category that needs one place in `classes`, which {why}")
        return {each: places[_simplify(name)] for each, name in used.items()}


def _simplify(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _group_by_image(file: _CocoFile, path: Path) -> dict[int | str, list[_Annotation]]:
    for kind, entries in (("images", file.images), ("categories", file.categories)):
        for repeated, count in Counter(each.id for each in entries).most_common(1):
            if count > 1:
                raise DataError(f"{path}: {count} {kind} have the id {repeated!r}")
    boxes: dict[int | str, list[_Annotation]] = {image.id: [] for image in file.images}
    for i, box in enumerate(file.annotations):
        if box.image_id not in boxes:
            raise DataError(f"{path}: annotations[{i}]: no image has the id {box.image_id!r}")
        if min(box.bbox[2:]) < 0:
            raise DataError(f"{path}: annotations[{i}]: its width or height is negative")
        boxes[box.image_id].append(box)
    return boxes


def _build_label(boxes: list[_Annotation], index_of: dict[int, int], place: int) -> dict[str, Array]:
    """Return an image's label. `place` is the image's position among all, in the order of their ids."""
    corners = np.array([box.bbox for box in boxes], np.float64).reshape(-1, 4)
    corners[:, 2:] += corners[:, :2]
    return {
        "boxes": corners,
        "classes": np.array([index_of[box.category_id] for box in boxes], np.int64),
        "crowd": np.array([box.iscrowd for box in boxes], bool),
        "id": np.array(place),
    }
