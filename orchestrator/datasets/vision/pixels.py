"""Every format that holds images derives from `PixelsDataset`."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, StrictBool, model_validator

from orchestrator.common.dtypes import Array
from orchestrator.datasets.base import Dataset
from orchestrator.datasets.batches import DataBatch, Samples
from orchestrator.datasets.processors import refuse_overridden_keys
from orchestrator.datasets.vision.image_files import Photo, open_photo
from orchestrator.datasets.vision.image_processor import ImageProcessor
from orchestrator.datasets.vision.preparation import Preparation, StatedSteps, StepKeys
from orchestrator.specs.paths import CheckpointPath, FilePath
from orchestrator.tensors.from_specs import Opener


class PreparationKeys(StepKeys):
    processor: CheckpointPath | None = Field(None, description="A checkpoint whose processor prepares the images.")

    @model_validator(mode="after")
    def _require_one_preparation(self) -> Self:
        refuse_overridden_keys(self, StepKeys.model_fields if self.processor else ())
        self.require_sound_scaling()
        return self

    @property
    def has_processor(self) -> bool:
        return self.processor is not None

    def _choose_preparation(self, opener: Opener) -> Preparation:
        return ImageProcessor(self.processor, opener) if self.processor else StatedSteps(self, opener.signature)


class PixelsDataset(PreparationKeys, Dataset):
    folder: FilePath
    upright: StrictBool | None = Field(None, description="Whether to turn images by their EXIF tag, as labels may be.")

    def _open(self, path: Path) -> Photo:
        return open_photo(path, upright=self.upright is not False)

    def _build_batch(
        self, names: Sequence[str], photos: Sequence[Photo], total: int, preparation: Preparation
    ) -> DataBatch:
        """Return a batch, as yet without labels."""
        inputs, form = preparation.prepare(photos)
        samples = Samples(
            len(names),
            len(names),
            self._cap(total),
            names=names,
            details=[{"file": str(x.path), "height": x.size[1], "width": x.size[0]} for x in photos],
            photos=[functools.partial(self._read_photo, each.path, preparation) for each in photos],
            originals=photos if form.processing else None,
        )
        return DataBatch(inputs, samples, form)

    def _read_photo(self, path: Path, preparation: Preparation, *, as_fed: bool) -> Array:
        """Read an image in RGB. With `as_fed`, it is resized and cropped."""
        photo = self._open(path)
        return preparation.fit_photo(photo) if as_fed else np.asarray(photo.convert("RGB"))
