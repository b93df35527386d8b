"""Resize, crop and normalise images, for all formats that hold them."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.datasets.base import Dataset
from orchestrator.datasets.batches import DataBatch, InputForm, Picture, Samples
from orchestrator.specs.fields import Count, Positive, Real
from orchestrator.specs.paths import FilePath, require_file
from orchestrator.tensors.files.tensor_files import explain_read_errors
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.plain.signature import list_main_inputs


class PixelsDataset(Dataset):
    folder: FilePath
    resize: Count | tuple[Count, Count] | None = Field(None, description="The shorter side, or [height, width].")
    crop: Count | tuple[Count, Count] | None = Field(None, description="The centre's side, or [height, width].")
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "box"] = "bilinear"
    mean: Real | list[Real] = Field(0, description="Subtracted from pixels on 0…1; one number, or one a channel.")
    std: Positive | list[Positive] = Field(1, description="What pixels are then divided by.")
    layout: Literal["NCHW", "NHWC"] = "NCHW"
    channels: Literal["RGB", "BGR", "L"] = Field("RGB", description="`L` is one grey channel.")

    @model_validator(mode="after")
    def _require_a_value_per_channel(self) -> Self:
        for key, value in (("mean", self.mean), ("std", self.std)):
            if isinstance(value, list) and len(value) not in (1, len(self.channels)):
                raise ValueError(f"`{key}` needs one number, or one for each channel of {self.channels}")
        return self

    def _read_batch(self, files: Sequence[str], total: int, opener: Opener) -> DataBatch:
        """Read these files of the folder, as yet without labels."""
        target = next(iter(list_main_inputs(opener.signature)), None)
        name = target.name if target else "image"
        is_unscaled = not {"mean", "std"} & self.model_fields_set
        takes_bytes = target is not None and target.dtype == np.uint8 and is_unscaled
        paths = [Path(self.folder, file) for file in files]
        pixels, sizes = zip(*map(self._load, paths), strict=True)
        for path, each in zip(paths, pixels, strict=True):
            if each.shape != pixels[0].shape:
                raise DataError(f"{path} and {files[0]} differ in size; set `crop`, or `batch: 1`")
        values = np.stack(pixels)
        if not takes_bytes:
            values = (values / np.float32(255) - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        grey_axis = self.layout.index("C") if self.channels == "L" else None
        samples = Samples(
            len(files),
            len(files),
            self._cap(total),
            names=files,
            details=[{"file": str(path), "height": h, "width": w} for path, (w, h) in zip(paths, sizes, strict=True)],
            photos=[functools.partial(self._read_photo, path) for path in paths],
        )
        form = InputForm(frozenset({name}), picture=Picture(name, grey_axis, is_unscaled and not takes_bytes))
        values = np.ascontiguousarray(values.transpose(0, 3, 1, 2)) if self.layout == "NCHW" else values
        return DataBatch({name: values}, samples, form)

    def _read_photo(self, path: Path, *, as_fed: bool) -> Array:
        """Read an image in RGB. With `as_fed`, it is resized and cropped."""
        uncut = {} if as_fed else {"resize": None, "crop": None}
        return self.model_copy(update={"channels": "RGB", **uncut})._load(path)[0]

    def _load(self, path: Path) -> tuple[Array, tuple[int, int]]:
        """Return bytes of [height, width, channels], and the width and height before any resizing."""
        from PIL import Image, ImageOps

        require_file(path)
        with explain_read_errors(path), Image.open(path) as stored:
            image: Any = ImageOps.exif_transpose(stored)
            is_16_bit_pgm = stored.format == "PPM" and image.mode == "I"  # Pillow widens those, on 0…65535.
            if image.mode in ("I", "F") and not is_16_bit_pgm:
                raise DataError("its 32-bit pixels have no fixed range; save it with 8 or 16 bits, or as a tensor")
            if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, turning nearly everything white.
                image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
            image = image.convert("L" if self.channels == "L" else "RGB")
        pixels = np.atleast_3d(self._fit(image, self.interpolation, path))
        return pixels[..., ::-1] if self.channels == "BGR" else pixels, image.size

    def _fit(self, image: Any, interpolation: str, path: Path) -> Array:
        from PIL import Image

        if self.resize:
            if isinstance(self.resize, tuple):
                height, width = self.resize
            else:
                width, height = (self.resize * side // min(image.size) for side in image.size)
            image = image.resize((width, height), Image.Resampling[interpolation.upper()])
        if self.crop:
            height, width = (self.crop, self.crop) if isinstance(self.crop, int) else self.crop
            left, top = (image.width - width) // 2, (image.height - height) // 2
            if min(left, top) < 0:
                raise DataError(f"{path} is {image.width}×{image.height}, smaller than `crop`; set `resize`")
            image = image.crop((left, top, left + width, top + height))
        return np.asarray(image)
