"""The `audio` format reads the clips that a table names, mixes them to mono and resamples them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError, import_library
from orchestrator.datasets.batches import DataBatch, InputForm
from orchestrator.datasets.table import TableDataset
from orchestrator.specs.fields import Count
from orchestrator.specs.paths import is_on_hub, require_file
from orchestrator.specs.tensor_specs import Text
from orchestrator.tensors.files.tensor_files import explain_read_errors
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.plain import uneven
from orchestrator.tensors.plain.signature import list_main_inputs
from orchestrator.tensors.plain.token_inputs import MASK


class AudioDataset(TableDataset):
    format: Literal["audio"]
    column: Text = Field(description="The column of the clips' paths, from the table's folder.")
    rate: Count = Field(16000, le=768_000, description="Samples a second, as the model takes them.")

    def files_within(self) -> Iterator[Path]:
        if not is_on_hub(self.file):
            for batch in self._read_table(Path(self.file), [self.column]):
                yield from (_find_clip(str(cells[0]), Path(self.file)) for _, cells in batch)

    def _check_cells(self, where: str, cells: list[Any], path: Path) -> None:
        if not (isinstance(cells[0], str) and cells[0].strip()) or "\0" in cells[0]:
            raise DataError(f"{where}: the clip's path is missing")
        try:
            require_file(_find_clip(cells[0], path))
        except DataError as error:
            raise DataError(f"{where}: {error}") from None

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        path = opener.fetch(self.file)
        takes_mask = any(info.name == MASK for info in opener.signature or ())
        name = next((info.name for info in list_main_inputs(opener.signature) if info.name != MASK), "audio")
        for rows, samples in self._read_rows(path, [self.column], opener):
            files = [cells[0].strip() for _, cells in rows]
            paths = [_find_clip(file, path) for file in files]
            clips, details = list(map(self._load, paths)), [{"file": str(each)} for each in paths]
            inputs = _pad_clips(clips, name) if takes_mask else {name: uneven.join_batches([x[None] for x in clips])}
            yield DataBatch(inputs, samples._replace(names=files, details=details), InputForm(frozenset(inputs)))

    def _load(self, path: Path) -> Array:
        soundfile, soxr = import_library("soundfile"), import_library("soxr")
        with explain_read_errors(path):
            channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
        if not len(channels):
            raise DataError(f"{path} holds no sound")
        mono: Array = channels.mean(axis=1)
        return mono if rate == self.rate else np.asarray(soxr.resample(mono, rate, self.rate))


def _find_clip(cell: str, table: Path) -> Path:
    return table.parent / cell.strip().replace("\\", "/")


def _pad_clips(clips: list[Array], name: str) -> Values:
    lengths = np.array([len(clip) for clip in clips])
    mask = np.arange(lengths.max()) < lengths[:, None]
    values = np.zeros(mask.shape, np.float32)
    values[mask] = np.concatenate(clips)
    return {name: values, MASK: mask.astype(np.int64)}
