"""Images become a model's inputs by the steps that a suite states, or by a checkpoint's processor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

import numpy as np
from pydantic import Field

from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_number, format_shape
from orchestrator.datasets.batches import InputForm, Picture
from orchestrator.datasets.vision.image_files import LONGEST_SIDE, Photo, scale_shorter_side
from orchestrator.specs.fields import Count, Positive, Real
from orchestrator.specs.tensor_specs import Spec
from orchestrator.tensors.plain.signature import Signature, list_main_inputs

_WIDEST_STD = 10  # On 0…1 a spread is at most 0.5, and on 0…255 it is about 60.
_Side = Annotated[Count, Field(le=LONGEST_SIDE)]


class Preparation(Protocol):
    @property
    def voids_a_class(self) -> bool:
        """Tell whether `fit_mask` marks pixels as unlabelled."""

    def prepare(self, originals: Sequence[Photo]) -> tuple[Values, InputForm]: ...

    def fit_mask(self, ids: Array, path: Path) -> Array:
        """Resize and crop a mask as its image is."""

    def fit_photo(self, photo: Photo) -> Array:
        """Return the photo in RGB bytes, resized and cropped as the model gets it."""


class StepKeys(Spec):
    resize: _Side | tuple[_Side, _Side] | None = Field(None, description="The shorter side, or [height, width].")
    crop: Count | tuple[Count, Count] | None = Field(None, description="The centre's side, or [height, width].")
    crop_rounding: Literal["down", "even"] = Field("down", description="Of an odd margin; torchvision's is `even`.")
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "box"] = "bilinear"
    mean: Real | list[Real] = Field(0, description="Subtracted from pixels on 0…1; one number, or one a channel.")
    std: Positive | list[Positive] = Field(1, description="What pixels are then divided by.")
    layout: Literal["NCHW", "NHWC"] = "NCHW"
    channels: Literal["RGB", "BGR", "L"] = Field("RGB", description="`L` is one grey channel.")

    def require_sound_scaling(self) -> None:
        for key, value in (("mean", self.mean), ("std", self.std)):
            if isinstance(value, list) and len(value) not in (1, len(self.channels)):
                raise ValueError(f"`{key}` needs one number, or one for each channel of {self.channels}")
        if np.max(self.mean) > 1 or np.max(self.std) > _WIDEST_STD:
            mean, std = (
                format_shape([format_number(each / 255, 8) for each in np.ravel(value).tolist()])
                for value in (self.mean, self.std)
            )
            raise ValueError(
                "`mean` and `std` apply to pixels on 0…1, and these are for 0…255, so they would leave every image "
                f"nearly blank; divided by 255, they are `mean: {mean}, std: {std}`"
            )


class StatedSteps:
    voids_a_class = False

    def __init__(self, keys: StepKeys, signature: Signature) -> None:
        self._keys, self._target = keys, next(iter(list_main_inputs(signature)), None)

    def prepare(self, originals: Sequence[Photo]) -> tuple[Values, InputForm]:
        keys, target = self._keys, self._target
        name = target.name if target else "image"
        is_unscaled = not {"mean", "std"} & keys.model_fields_set
        takes_bytes = target is not None and target.dtype == np.uint8 and is_unscaled
        pixels = [self._read_pixels(photo, "L" if keys.channels == "L" else "RGB") for photo in originals]
        for photo, each in zip(originals, pixels, strict=True):
            if each.shape != pixels[0].shape:
                raise DataError(f"{photo.path} and {originals[0].path.name} differ in size; set `crop`, or `batch: 1`")
        values = np.stack([each[..., ::-1] for each in pixels] if keys.channels == "BGR" else pixels)
        if not takes_bytes:
            values = (values / np.float32(255) - np.array(keys.mean, np.float32)) / np.array(keys.std, np.float32)
        grey_axis = keys.layout.index("C") if keys.channels == "L" else None
        form = InputForm(frozenset({name}), picture=Picture(name, grey_axis, is_unscaled and not takes_bytes))
        return {name: np.ascontiguousarray(values.transpose(0, 3, 1, 2)) if keys.layout == "NCHW" else values}, form

    def fit_mask(self, ids: Array, path: Path) -> Array:
        from PIL import Image

        return self._fit(Image.fromarray(ids.astype(np.int32)), "nearest", path)

    def fit_photo(self, photo: Photo) -> Array:
        return self._read_pixels(photo, "RGB")

    def _read_pixels(self, photo: Photo, mode: str) -> Array:
        """Return bytes of [height, width, channels]."""
        return np.atleast_3d(self._fit(photo.convert(mode), self._keys.interpolation, photo.path))

    def _fit(self, image: Any, interpolation: str, path: Path) -> Array:
        from PIL import Image

        resize, crop = self._keys.resize, self._keys.crop
        if resize:
            if isinstance(resize, tuple):
                height, width = resize
            else:
                width, height = scale_shorter_side(image.size, resize, path)
            image = image.resize((width, height), Image.Resampling[interpolation.upper()])
        if crop:
            height, width = (crop, crop) if isinstance(crop, int) else crop
            margins = image.width - width, image.height - height
            if min(margins) < 0:
                raise DataError(f"{path} is {image.width}×{image.height}, smaller than `crop`; set `resize`")
            left, top = (round(each / 2) if self._keys.crop_rounding == "even" else each // 2 for each in margins)
            image = image.crop((left, top, left + width, top + height))
        return np.asarray(image)
