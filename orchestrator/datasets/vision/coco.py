"""The `coco` format reads COCO's JSON of boxes, with its folder of images."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from orchestrator.common.accents import compose
from orchestrator.common.dtypes import Array, PerSample
from orchestrator.common.errors import DataError
from orchestrator.common.notices import note
from orchestrator.common.wording import listing, suggest
from orchestrator.datasets.batches import DataBatch
from orchestrator.datasets.file_names import find_named_file, is_present
from orchestrator.datasets.json_entries import Entry, read_entries
from orchestrator.datasets.vision.pixels import PixelsDataset
from orchestrator.specs.paths import FilePath
from orchestrator.specs.tensor_specs import Text
from orchestrator.tensors.from_specs import Opener

_PLACEHOLDERS = "n/a", "background", "no object", ""  # Models list these for ids that stand for no category.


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
    classes: list[Text] | Literal["sorted"] | None = Field(
        None,
        description="The model's, in index order; `sorted` counts the categories from 0. Otherwise they are the ids.",
    )
    categories: list[Text] | None = Field(None, min_length=1, description="Score only the boxes of these.")

    always_holds = ("labels",)

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        path = opener.fetch(self.annotations)
        file = read_entries(path, _CocoFile, "COCO")
        by_image, (index_of, names) = _group_by_image(file, path), self._index_categories(file, path, opener)
        places = {each: i for i, each in enumerate(sorted(by_image, key=lambda each: (isinstance(each, str), each)))}
        paths = {x.id: find_named_file(Path(self.folder), x.file_name) for x in file.images[: self.limit]}
        for i, image in enumerate(file.images[: self.limit]):  # Before any model time is spent.
            if not is_present(paths[image.id]):
                raise DataError(f"{path}: images[{i}]: the `folder` {self.folder} has no file {image.file_name!r}")
        preparation = self._choose_preparation(opener)
        for images in self._cut_into_batches(file.images):
            photos = [self._open(paths[image.id]) for image in images]
            for image, photo in zip(images, photos, strict=True):
                if self.upright is None and by_image[image.id]:
                    photo.require_labels_upright((image.width, image.height), f"its boxes in {path} were")
                width, height = photo.size
                if (image.width or width, image.height or height) != (width, height):
                    size = f"{width}×{height}, and {path} says {image.width}×{image.height}"
                    raise DataError(f"{photo.path} is {size}, so its boxes wouldn't fit")
            batch = self._build_batch([image.file_name for image in images], photos, len(file.images), preparation)
            details = [found | {"id": x.id} for x, found in zip(images, batch.samples.details or (), strict=True)]
            labels = PerSample(_build_label(by_image[image.id], index_of, places[image.id]) for image in images)
            yield batch.replace_samples(details=details, labels=labels, classes=names, labels_are_optional=True)

    def _index_categories(self, file: _CocoFile, path: Path, opener: Opener) -> tuple[dict[int, int], dict[int, str]]:
        """Return the model's class for each category whose boxes are scored, and the names of the model's classes."""
        names = {each.id: each.name for each in file.categories}
        for i, box in enumerate(file.annotations):
            if box.category_id not in names:
                raise DataError(f"{path}: annotations[{i}]: no category has the id {box.category_id}")
        used = {box.category_id: names[box.category_id] for box in file.annotations}
        scored = self._select_categories(used, list(names.values()), path)
        if self.classes is None:
            return {each: each for each in scored}, names
        if self.classes == "sorted":
            places = {each: i for i, each in enumerate(sorted(names))}
            return {each: places[each] for each in scored}, {i: names[each] for each, i in places.items()}
        index_of = self._place_categories(scored, list(names.values()), path)
        if unknown := [name for each, name in scored.items() if each not in index_of]:
            opener.notices.append(note(f"boxes of {listing(unknown, 3)} aren't scored, since `classes` lacks those"))
        return index_of, dict(enumerate(self.classes))

    def _select_categories(self, used: dict[int, str], known: list[str], path: Path) -> dict[int, str]:
        plain, wanted = set(map(_simplify, known)), set(map(_simplify, self.categories or known))
        for name in (name for name in self.categories or () if _simplify(name) not in plain):
            raise DataError(f"`categories` names {name!r}, which {path} lacks; {suggest(name, known)}")
        return {each: name for each, name in used.items() if _simplify(name) in wanted}

    def _place_categories(self, scored: dict[int, str], known: list[str], path: Path) -> dict[int, int]:
        """Leave out a category that the model lacks, unless one of its classes may be that under another name."""
        plain = [_simplify(name) for name in self.classes or ()]
        counts, places = Counter(plain), {name: i for i, name in enumerate(plain)}
        accounted_for = {*map(_simplify, known), *_PLACEHOLDERS}
        strangers = [name for name in self.classes or () if _simplify(name) not in accounted_for]
        for name in scored.values():
            if (count := counts[_simplify(name)]) > 1:
                raise DataError(f"{path} has boxes of {name!r}, which `classes` lists {count} times")
            if not count and (strangers or self.categories):
                why = f"; {suggest(name, strangers)}" if strangers else ""
                raise DataError(
                    f"{path} has boxes of {name!r}, which `classes` lacks{why}; "
                    "if the model doesn't know it, list those that it knows in `categories`"
                )
        return {each: places[_simplify(name)] for each, name in scored.items() if counts[_simplify(name)]}


def _simplify(name: str) -> str:
    return " ".join(compose(name).replace("_", " ").casefold().split())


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
    boxes = [box for box in boxes if box.category_id in index_of]
    corners = np.array([box.bbox for box in boxes], np.float64).reshape(-1, 4)
    corners[:, 2:] += corners[:, :2]
    return {
        "boxes": corners,
        "classes": np.array([index_of[box.category_id] for box in boxes], np.int64),
        "crowd": np.array([box.iscrowd for box in boxes], bool),
        "id": np.array(place),
    }
