"""The `squad` format reads questions about passages, and shows a long passage through several overlapping windows."""

import itertools
from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from orchestrator.common import dtypes
from orchestrator.common.dtypes import PerSample
from orchestrator.common.errors import DataError
from orchestrator.datasets.base import Dataset
from orchestrator.datasets.batches import DataBatch, Samples, Window
from orchestrator.datasets.text.squad_files import Question, read_questions
from orchestrator.datasets.tokens.long_texts import encode_within_limit
from orchestrator.datasets.tokens.tokenizer import TOKENIZER, Tokens, build_token_batch, choose_padding
from orchestrator.datasets.tokens.tokenizer_files import load_vocabulary
from orchestrator.specs.fields import Count, Whole
from orchestrator.specs.paths import CheckpointPath, FilePath
from orchestrator.tensors.from_specs import Opener

START, END = "start_logits", "end_logits"


class SquadDataset(Dataset):
    """`limit` counts questions, and `batch` windows, so that a model of a fixed size can take them."""

    format: Literal["squad"]
    file: FilePath = Field(description="SQuAD's nested JSON, or its flat rows as JSON, JSON Lines or Parquet.")
    tokenizer: CheckpointPath = Field(description=TOKENIZER)
    max_length: Count = Field(384, description="Tokens in a window, with the question's.")
    stride: Whole = Field(128, description="Tokens of the passage that one window shares with the next.")

    always_holds = ("labels",)
    leaves_padding_out = True

    @model_validator(mode="after")
    def _require_windows_to_advance(self) -> Self:
        if "stride" in self.model_fields_set and self.stride >= self.max_length:
            raise ValueError("`stride` must be below `max_length`")
        return self

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        path, vocabulary = opener.fetch(self.file), load_vocabulary(self.tokenizer, opener)
        tokenizer, padding = vocabulary.tokenizer, choose_padding(vocabulary)._replace(on_left=False)
        asked, may_be_empty = read_questions(path, self.limit)
        rows = ((each, *window) for each in asked for window in self._cut_windows(each, tokenizer, may_be_empty))
        for batch in self._cut_rows(rows):
            questions, tokens, windows = zip(*batch, strict=True)
            samples = Samples(
                len(windows),
                sum(window.is_last for window in windows),
                len(asked),
                names=[each.text for each in questions],
                details=[{"text": each.text, "id": each.id} for each in questions],
                windows=windows,
                labels=PerSample(np.array(each.answers, dtypes.TEXT) for each in questions),
                labels_are_optional=True,
            )
            yield build_token_batch(tokens, samples, padding)

    def state_token_axis(self, output: str, shape: tuple[int, ...], class_axis: int) -> int | None:
        return 1 if output in (START, END) else None

    def _cut_windows(self, asked: Question, tokenizer: Any, may_be_empty: bool) -> Iterator[tuple[Tokens, Window]]:
        whole = encode_within_limit(tokenizer, asked.text.strip(), asked.context)
        inside = [i for i, sequence in enumerate(whole.sequence_ids) if sequence == 1]
        if not inside:
            raise DataError(f"{asked.where}: its passage is empty")
        first, end, offsets = inside[0], inside[-1] + 1, whole.offsets
        room = self.max_length - (len(whole) - len(inside))
        if len(inside) > room and room <= self.stride:
            raise DataError(
                f"{asked.where}: the question leaves {max(room, 0)} of {self.max_length} tokens for its passage, "
                f"and windows share {self.stride}; raise `max_length`, or lower `stride`"
            )
        columns = whole.ids, whole.type_ids, whole.attention_mask
        for start in itertools.count(first, max(room - self.stride, 1)):
            stop = min(start + room, end)
            ids, types, mask = (column[:first] + column[start:stop] + column[end:] for column in columns)
            tokens = Tokens(ids, types, mask)
            yield tokens, Window(asked.context, first, offsets[start:stop], len(tokens.ids), stop == end, may_be_empty)
            if stop == end:
                return
