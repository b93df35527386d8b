"""A folder of images, resized, cropped and normalised."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from orchestrator.data.datasets.base import DataBatch, Dataset, Picture
from orchestrator.data.datasets.image_listing import list_images
from orchestrator.data.paths import FilePath, require_file
from orchestrator.data.signature import main_inputs
from orchestrator.data.tensor_files import reading
from orchestrator.data.tensors import Opener
from orchestrator.dtypes import Array
from orchestrator.errors import DataError
from orchestrator.fields import Count, Positive, Real


class ImagesDataset(Dataset):
    format: Literal["images"]
    folder: FilePath
    labels: FilePath | None = Field(None, description="Lines of `file index`. Without it, sub-folders are classes.")
    resize: Count | tuple[Count, Count] | None = Field(None, description="The shorter side, or [height, width].")
    crop: Count | tuple[Count, Count] | None = Field(None, description="The centre's side, or [height, width].")
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "box"] = "bilinear"
    mean: Real | list[Real] = Field(0, description="Subtracted from pixels on 0…1; one number, or one a channel.")
    std: Positive | list[Positive] = Field(1, description="What pixels are then divided by.")
    layout: Literal["NCHW", "NHWC"] = "NCHW"
    channels: Literal["RGB", "BGR", "L"] = Field("RGB", description="`L` is one grey channel.")

    @model_validator(mode="after")
    def _has_a_value_per_channel(self) -> Self:
        for key, value in (("mean", self.mean), ("std", self.std)):
            if isinstance(value, list) and len(value) not in (1, len(self.channels)):
                raise ValueError(f"`{key}` needs one number, or one for each channel of {self.channels}")
        return self

    def may_provide(self) -> set[str]:
        return {"labels"}

    def states(self) -> set[str]:
        return self._given(labels=self.labels)

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        folder = Path(self.folder)
        images = list_images(folder, opener.fetch(self.labels) if self.labels else None, opener.notices, self.limit)
        target = next(iter(main_inputs(opener.signature)), None)
        name = target.name if target else "image"
        is_unscaled = not {"mean", "std"} & self.model_fields_set
        takes_bytes = target is not None and target.dtype == np.uint8 and is_unscaled
        grey_axis = self.layout.index("C") if self.channels == "L" else None
        for batch in self._batched(images):
            files = [file for file, _ in batch]
            pixels = [self._load(folder / file) for file in files]
            for file, each in zip(files, pixels, strict=True):
                if each.shape != pixels[0].shape:
                    raise DataError(f"{folder / file} and {files[0]} differ in size; set `crop`, or `batch: 1`")
            values = np.stack(pixels)
            if not takes_bytes:
                values = (values / np.float32(255) - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
            yield DataBatch(
                {name: np.ascontiguousarray(values.transpose(0, 3, 1, 2)) if self.layout == "NCHW" else values},
                labels=None if batch[0][1] is None else np.array([label for _, label in batch], np.int64),
                labels_are_optional=self.labels is None,
                texts=files,
                adaptable=frozenset({name}),
                picture=Picture(name, grey_axis, is_unscaled and not takes_bytes),
                samples=len(batch),
                total=self._capped(len(images)),
            )

    def _load(self, path: Path) -> Array:
        """Height × width × channels, in bytes."""
        from PIL import Image, ImageOps

        require_file(path)
        with reading(path), Image.open(path) as stored:
            image: Any = ImageOps.exif_transpose(stored)
            is_16_bit_pgm = stored.format == "PPM" and image.mode == "I"  # Pillow widens those, on 0…65535.
            if image.mode in ("I", "F") and not is_16_bit_pgm:
                raise DataError("its 32-bit pixels have no fixed range; save it with 8 or 16 bits, or as a tensor")
            if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, turning nearly everything white.
                image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
            image = image.convert("L" if self.channels == "L" else "RGB")
        if self.resize:
            image = image.resize(self._resized(*image.size), Image.Resampling[self.interpolation.upper()])
        if self.crop:
            height, width = (self.crop, self.crop) if isinstance(self.crop, int) else self.crop
            left, top = (image.width - width) // 2, (image.height - height) // 2
            if min(left, top) < 0:
                raise DataError(f"{path} is {image.width}×{image.height}, smaller than `crop`; set `resize`")
            image = image.crop((left, top, left + width, top + height))
        pixels = np.atleast_3d(np.asarray(image))
        return pixels[..., ::-1] if self.channels == "BGR" else pixels

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        if isinstance(self.resize, tuple):
            return self.resize[1], self.resize[0]
        assert self.resize is not None
        return self.resize * width // min(width, height), self.resize * height // min(width, height)
