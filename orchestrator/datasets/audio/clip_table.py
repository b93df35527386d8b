"""The `audio` format reads the clips that a table names or holds, mixes them to mono and resamples them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import listing, plural
from orchestrator.datasets.audio.clip_processor import ClipProcessor
from orchestrator.datasets.audio.clips import Clip, parse_clip
from orchestrator.datasets.batches import DataBatch, InputForm
from orchestrator.datasets.file_names import is_present
from orchestrator.datasets.processors import refuse_overridden_keys
from orchestrator.datasets.table import TableDataset
from orchestrator.datasets.table_files import JSON_LINES
from orchestrator.specs.fields import Count
from orchestrator.specs.paths import CheckpointPath, FilePath, is_on_hub, require_file
from orchestrator.specs.tensor_specs import Text
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.plain import uneven
from orchestrator.tensors.plain.signature import list_main_inputs
from orchestrator.tensors.plain.token_inputs import MASK

_COMMON_VOICE_FOLDER = "clips"
_DIVIDE = "the columns `offset` and `duration` can divide a long one"


class AudioDataset(TableDataset):
    format: Literal["audio"]
    column: Text = Field(description="The column of the clips: their paths or, in Parquet, the files themselves.")
    folder: FilePath | None = Field(None, description="Where the paths start, if not at the table or in `clips`.")
    rate: Count | None = Field(16000, le=768_000, description="Samples a second, as the model takes them.")
    processor: CheckpointPath | None = Field(None, description="A checkpoint whose processor prepares the clips.")

    optional_columns = ("offset", "duration")

    @model_validator(mode="after")
    def _refuse_clashes(self) -> Self:
        refuse_overridden_keys(self, ["rate"] if self.processor else [])
        return self

    @property
    def has_processor(self) -> bool:
        return self.processor is not None

    def files_within(self) -> Iterator[Path]:
        if not (is_on_hub(self.file) or self.folder):
            for batch in self._read_table(table := Path(self.file), [self.column]):
                clips = (self._parse_clip(where, cells[:3], table) for where, cells in batch)
                yield from (clip.content for clip in clips if isinstance(clip.content, Path))

    def _parse_clip(self, where: str, cells: list[Any], table: Path) -> Clip:
        folders = [Path(self.folder)] if self.folder else [table.parent, table.parent / _COMMON_VOICE_FOLDER]
        if cells[1] is None and table.suffix.lower() not in JSON_LINES:  # Alone, a `duration` may be in any unit.
            cells = [cells[0], None, None]
        return parse_clip(where, cells, folders)

    def _check_cells(self, where: str, cells: list[Any], path: Path) -> None:
        if isinstance(file := self._parse_clip(where, cells, path).content, Path):
            try:
                require_file(file)
            except DataError as error:
                advice = "" if is_present(file) else "; `folder` says where the paths start"
                raise DataError(f"{where}: {error}{advice}") from None

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        path = opener.fetch(self.file)
        processor = ClipProcessor(self.processor, opener) if self.processor else None
        rate, cut = processor.rate if processor else self.rate or 16000, []
        for rows, known in self._read_rows(path, [self.column], opener):
            clips = [self._parse_clip(where, cells, path) for where, cells in rows]
            sounds = [clip.load(rate) for clip in clips]
            details = [{"file": str(clip.content if isinstance(clip.content, Path) else path)} for clip in clips]
            samples = known._replace(names=[clip.name for clip in clips], details=details)
            if processor is None:
                inputs = _join_sounds(sounds, opener)
                yield DataBatch(inputs, samples, InputForm(frozenset(inputs)))
                continue
            inputs, form = processor.prepare(sounds)
            for clip, sound in zip(clips, sounds, strict=True):
                if (most := processor.most_samples) and len(sound) > most:
                    cut.append(clip.where)
                    if opener.answers_whole_clips:
                        what = f"{clip.name} lasts {len(sound) / rate:.6g} s, longer than the `processor`'s window"
                        raise DataError(f"{clip.where}: {what} of {most / rate:g} s, and would be cut; {_DIVIDE}")
            yield DataBatch(inputs, samples._replace(originals=sounds), form)
        if processor and cut:  # A label tells of the whole clip.
            text = (
                f"the `processor` cut {plural(len(cut), 'clip')} to {(processor.most_samples or 0) / rate:g} s "
                f"({listing(cut, 2)}); {_DIVIDE}"
            )
            opener.notices.append(Notice(text, Code.CUT_TEXT, voids_a_pass=self._is_labelled(opener)))


def _join_sounds(sounds: list[Array], opener: Opener) -> Values:
    name = next((info.name for info in list_main_inputs(opener.signature) if info.name != MASK), "audio")
    if not any(info.name == MASK for info in opener.signature or ()):
        return {name: uneven.join_batches([sound[None] for sound in sounds])}
    lengths = np.array([len(sound) for sound in sounds])
    mask = np.arange(lengths.max()) < lengths[:, None]
    values = np.zeros(mask.shape, np.float32)
    values[mask] = np.concatenate(sounds)
    return {name: values, MASK: mask.astype(np.int64)}
