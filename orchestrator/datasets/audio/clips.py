"""A clip is a sound file or a part of one. The file lies in a folder, or in a table's cell."""

import contextlib
import io
import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError, import_library
from orchestrator.common.wording import shorten
from orchestrator.datasets.file_names import find_named_file, is_present
from orchestrator.datasets.table_files import naming_row
from orchestrator.tensors.files.tensor_files import explain_read_errors

_MOST_OVERRUN_SECONDS = 0.5  # Annotations often end a little after their recording.
_MOST_UPSAMPLING, _MOST_SAMPLES = 200, 2**28
_LOUDEST = 16  # Floats may pass 1 a little. Far beyond it, they are integers that were never scaled.


class Clip(NamedTuple):
    where: str  # This is its row in the table.
    typed: str  # This is the file's name, as the table has it.
    content: Path | bytes
    offset: Decimal | None  # Both times are in seconds, with the digits that were typed.
    duration: Decimal | None

    @property
    def name(self) -> str:
        return f"{self.typed} from {float(self.offset):g} s" if self.offset else self.typed

    def load(self, rate: int) -> Array:
        """Return its samples in mono, at this rate."""
        soundfile, soxr = import_library("soundfile"), import_library("soxr")
        source = io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content
        path = self.content if isinstance(self.content, Path) else Path(self.typed)
        with naming_row(self.where), explain_read_errors(path), soundfile.SoundFile(source) as file:
            if (own_rate := file.samplerate) * _MOST_UPSAMPLING < rate:
                raise DataError(f"it claims {own_rate} samples a second, which is too few for `rate` {rate}")
            start, count = self._find_part(file.frames, own_rate)
            if (frames := min(count, file.frames - start)) * max(file.channels, rate / own_rate) > _MOST_SAMPLES:
                raise DataError(
                    f"it lasts {frames / own_rate:,.0f} s, and a clip may have {_MOST_SAMPLES:,} samples, over all "
                    "channels or once resampled; the columns `offset` and `duration` can divide it"
                )
            if start:
                file.seek(start)
            channels = file.read(count, dtype="float32", always_2d=True)
            if not len(channels):
                raise DataError("it holds no sound")
            if (peak := np.abs(channels).max()) > _LOUDEST:
                raise DataError(f"its samples reach {peak:g}; save it with floats on −1…1, or with integers")
        mono: Array = channels.mean(axis=1)
        return mono if own_rate == rate else np.asarray(soxr.resample(mono, own_rate, rate))

    def _find_part(self, frames: int, rate: int) -> tuple[int, int]:
        """Return the first frame and the number of frames, rounded down as NeMo does."""
        length, offset, duration = frames / rate, float(self.offset or 0), float(self.duration or 0)
        if self.offset is None and self.duration:
            last_digit = 10.0 ** min(int(self.duration.as_tuple().exponent), 0)
            if length - duration < last_digit:  # It only tells the file's length, rounded or in another unit.
                return 0, frames
        if (offset and offset >= length) or offset + duration > length + _MOST_OVERRUN_SECONDS:
            part = f"`offset` {offset:g} and `duration` {duration:g}" if duration else f"`offset` {offset:g}"
            raise DataError(f"it lasts {length:g} s, which is too short for {part}; those are in seconds")
        return int(offset * rate), int(duration * rate) if duration else frames


def parse_clip(where: str, cells: Sequence[Any], folders: Sequence[Path]) -> Clip:
    """Read a row's cells for the clip, its offset and its duration. Its file is in the first folder that has it."""
    cell, offset, duration = cells
    start, length = _parse_seconds(offset, f"{where}: `offset`"), None
    with contextlib.suppress(*([DataError] if start is None else [])):  # Alone, it may be a remark such as 0:03.
        length = _parse_seconds(duration, f"{where}: `duration`")
    if isinstance(cell, dict):  # The hub's datasets keep a clip so.
        if not cell.keys() & {"bytes", "path"} or "array" in cell:
            raise DataError(f"{where}: `column` must hold a path, or a sound file's `bytes` and `path`")
        if isinstance(content := cell.get("bytes"), bytes):
            return Clip(where, str(cell.get("path") or Path(where).name), content, start, length)
        cell = cell.get("path")
    if not (isinstance(cell, str) and cell.strip()) or "\0" in cell:
        raise DataError(f"{where}: the clip's path is missing")
    first, *others = (find_named_file(folder, cell.strip()) for folder in folders)
    return Clip(where, cell.strip(), next(filter(is_present, (first, *others)), first), start, length)


def _parse_seconds(cell: Any, subject: str) -> Decimal | None:
    if cell is None or not str(cell).strip():
        return None
    if re.fullmatch(r"[1-9]\d*,\d{3}", str(cell).strip()):
        raise DataError(f"{subject} is {cell!r}, whose comma could mark decimals or thousands; write it with a point")
    with contextlib.suppress(InvalidOperation):
        if 0 <= (seconds := Decimal(str(cell).replace(",", "."))) < 10**12:
            return seconds
    raise DataError(f"{subject} must be a number of seconds from 0 up, not {shorten(str(cell), 40)!r}")
