"""Open images, and settle which way up their labels are."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.common.errors import DataError
from orchestrator.specs.paths import require_file
from orchestrator.tensors.files.tensor_files import explain_read_errors

LONGEST_SIDE = 8192  # A resized image has at most the pixels of such a square.
_ORIENTATION_TAG = 0x0112
_TURNS, _QUARTER_TURNS = range(2, 9), range(5, 9)  # These are the tag's values. Mirroring counts as a turn.


class Photo:
    """A photo is decoded whenever it is needed, since a batch of them at full size would take gigabytes."""

    def __init__(self, path: Path, decode: Callable[[], tuple[Any, int | None]]) -> None:
        """`decode` returns Pillow's image, with 8 bits a channel, and its `turn`."""
        self.path, self._decode = path, decode
        self._known: tuple[tuple[int, int], int | None] | None = None

    def load(self) -> Any:
        image, turn = self._decode()
        self._known = image.size, turn
        return image

    def _describe(self) -> tuple[tuple[int, int], int | None]:
        if self._known is None:
            self.load()
        assert self._known is not None
        return self._known

    @property
    def size(self) -> tuple[int, int]:
        """Return its width and its height."""
        return self._describe()[0]

    @property
    def turn(self) -> int | None:
        """Return the EXIF orientation that is applied, if it changes anything."""
        return self._describe()[1]

    def convert(self, mode: str) -> Any:
        image = self.load()
        with explain_read_errors(self.path):
            return image.convert(mode)

    def require_labels_upright(self, size: tuple[int | None, int | None], labels: str) -> None:
        """Refuse a turned photo, unless the width and height that its labels state show that they were turned too."""
        width, height = self.size
        if self.turn and not (self.turn in _QUARTER_TURNS and width != height and size == (width, height)):
            raise DataError(
                f"{self.path} is turned by its EXIF tag, and nothing shows that {labels} turned with it; "
                "state `upright: true` for labels on the turned image, or `upright: false` for labels on the stored one"
            )


def read_turn(stored: Any) -> int | None:
    turn = stored.getexif().get(_ORIENTATION_TAG)
    return turn if turn in _TURNS else None


@contextlib.contextmanager
def open_image(path: Path) -> Iterator[Any]:
    from PIL import Image

    require_file(path)
    with explain_read_errors(path):
        try:
            with Image.open(path) as stored:
                yield stored
        except Image.DecompressionBombError:
            most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
            raise DataError(f"it is too large: an image may have {most:,} pixels; scale it down") from None


def scale_shorter_side(size: tuple[int, int], side: int, path: Path) -> tuple[int, int]:
    """Return the width and the height. A thin strip would grow without bounds, and is refused."""
    width, height = (side * each // min(size) for each in size)
    if width * height > LONGEST_SIDE**2:
        raise DataError(
            f"{path} is {size[0]}×{size[1]}, so a shorter side of {side} would make it {width}×{height}, past the "
            f"limit of {LONGEST_SIDE**2:,} pixels; leave it out, or give `resize` as [height, width]"
        )
    return width, height


def open_photo(path: Path, *, upright: bool) -> Photo:
    return Photo(path, lambda: _decode_photo(path, upright=upright))


def _decode_photo(path: Path, *, upright: bool) -> tuple[Any, int | None]:
    from PIL import Image, ImageOps

    with open_image(path) as stored:
        turn = read_turn(stored) if upright else None
        image: Any = ImageOps.exif_transpose(stored) if upright else stored.copy()
        is_16_bit_pgm = stored.format == "PPM" and image.mode == "I"  # Pillow widens those, on 0…65535.
        if image.mode in ("I", "F") and not is_16_bit_pgm:
            raise DataError("its 32-bit pixels have no fixed range; save it with 8 or 16 bits, or as a tensor")
        if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, turning nearly everything white.
            image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    return image, turn
