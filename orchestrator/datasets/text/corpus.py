"""The `corpus` format cuts a running text into windows of tokens. Each token's label is the next one."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from orchestrator.common.errors import DataError
from orchestrator.common.wording import shorten, to_one_line
from orchestrator.datasets.base import Dataset, find_other_axis
from orchestrator.datasets.batches import UNLABELLED, DataBatch, InputForm, Padding, Samples
from orchestrator.datasets.tokens.long_texts import CONTEXT
from orchestrator.datasets.tokens.tokenizer import TOKENIZER, pad_rows
from orchestrator.datasets.tokens.tokenizer_files import load_vocabulary
from orchestrator.datasets.tokens.vocabulary import Vocabulary
from orchestrator.specs.fields import Count
from orchestrator.specs.paths import CheckpointPath, FilePath
from orchestrator.tensors.files.text_files import read_pieces
from orchestrator.tensors.from_specs import Opener

_PIECE, _LONGEST_TOKEN = 32_000, 200_000  # Characters.


class CorpusDataset(Dataset):
    format: Literal["corpus"]
    file: FilePath = Field(description="Plain text, in UTF-8.")
    tokenizer: CheckpointPath = Field(description=TOKENIZER)
    window: Annotated[Count, Field(ge=2, le=2**24)] = Field(512, description="Tokens in each sample.")
    special_tokens: bool = Field(True, description="Start each window with BOS, if the tokenizer adds one.")

    always_holds = ("labels",)
    leaves_padding_out = True
    is_for_a_decoder = is_running_text = True

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        path, vocabulary = opener.fetch(self.file), load_vocabulary(self.tokenizer, opener)
        remaining = self._cut_windows(path, vocabulary)
        if len(first := next(remaining, [])) < 2:
            raise DataError(f"{path} holds {'one token' if first else 'no text'}, so there is nothing to predict")
        for windows in self._cut_into_batches(itertools.chain([first], remaining)):
            inputs = {
                "input_ids": pad_rows(windows, 0),
                "attention_mask": pad_rows([[1] * len(window) for window in windows], 0),
            }
            texts = [vocabulary.text(window) for window in windows]
            samples = Samples(
                len(windows),
                len(windows),
                names=[to_one_line(text, 80) for text in texts],
                details=[{"text": text} for text in texts],
                labels=pad_rows([[*window[1:], UNLABELLED] for window in windows], UNLABELLED),
                unlabelled=UNLABELLED,
                labels_are_optional=True,
            )
            names = frozenset(inputs)
            yield DataBatch(inputs, samples, InputForm(names, names, Padding({}, length_key="window"), vocabulary))

    def _cut_windows(self, path: Path, vocabulary: Vocabulary) -> Iterator[list[int]]:
        tokens, start = _read_tokens(path, vocabulary.tokenizer), vocabulary.added_first * self.special_tokens
        while part := list(itertools.islice(tokens, self.window - len(start))):
            window = start + part
            yield window[vocabulary.count_spare_first(window) :]

    def state_token_axis(self, output: str, shape: tuple[int, ...], class_axis: int) -> int | None:
        return find_other_axis(shape, class_axis)


def _read_tokens(path: Path, tokenizer: Any) -> Iterator[int]:
    """Yield the tokens of the whole text, which would take a hundred times its size to encode at once.

    A token depends on its neighbours, so each piece is encoded with some text on both sides of the part that counts.
    """
    text, done = "", 0  # The tokens that start before `done` have been given.
    for piece in itertools.chain(read_pieces(path, _PIECE), [""]):
        if len(text) > _LONGEST_TOKEN:  # It would be encoded again with each piece.
            why = f"no token starts in {_LONGEST_TOKEN:,} characters from {shorten(text, 40)!r} on"
            raise DataError(f"{path}: {why}; check that the `tokenizer` is meant for such text")
        text += piece
        encoding = tokenizer.encode(text, add_special_tokens=False)
        starts = np.array([start for start, _ in encoding.offsets], np.int64)
        end = max(len(text) - CONTEXT, done) if piece else len(text) + 1
        yield from np.array(encoding.ids, np.int64)[(starts >= done) & (starts < end)].tolist()
        kept_from = int(starts.max(where=starts <= end - CONTEXT, initial=0))
        text, done = text[kept_from:], end - kept_from
