"""The `text` format reads sentences from a table, and may tokenize them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from orchestrator.common.dtypes import TEXT
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import plural
from orchestrator.datasets.batches import DataBatch, InputForm
from orchestrator.datasets.table import TableDataset
from orchestrator.datasets.text.tokenizer import build_token_batch, list_files_beside, load_tokenizer, take_over_padding
from orchestrator.datasets.text.vocabulary import Vocabulary
from orchestrator.specs.fields import Count, as_list
from orchestrator.specs.paths import FilePath
from orchestrator.specs.tensor_specs import Text
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.plain.signature import name_by_position

Columns = Annotated[list[Text], BeforeValidator(as_list, json_schema_input_type=list[str] | str)]


class TextDataset(TableDataset):
    format: Literal["text"]
    column: Columns = Field(min_length=1, max_length=2, description="The text's column; two for pairs.")
    tokenizer: FilePath | None = Field(None, description="A `tokenizer.json` or a WordPiece `vocab.txt`.")
    max_length: Count | None = Field(None, description="Cut each sample to this many tokens.")
    pad_token: Text | None = Field(None, description="The token to pad with, where the tokenizer has none.")

    @model_validator(mode="after")
    def _require_tokenizer(self) -> Self:
        for key in ("max_length", "pad_token"):
            if getattr(self, key) is not None and not self.tokenizer:
                raise ValueError(f"`{key}` needs `tokenizer`")
        return self

    def _check_cells(self, where: str, cells: list[Any], path: Path) -> None:
        if None in cells:
            raise DataError(f"{where}: the text is missing")

    def files_within(self) -> Iterator[Path]:
        return list_files_beside(self.tokenizer)

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        path = opener.fetch(self.file)
        tokenizer = load_tokenizer(opener.fetch(self.tokenizer)) if self.tokenizer else None
        padding = None if tokenizer is None else take_over_padding(tokenizer, self.pad_token)
        if tokenizer is not None and self.max_length:
            tokenizer.enable_truncation(self.max_length)
        vocabulary = Vocabulary(tokenizer, self.tokenizer) if self.tokenizer else None
        cut = empty = 0
        for found, known in self._read_rows(path, self.column, opener):
            rows = [[str(cell) for cell in cells] for _, cells in found]
            empty += sum(not all(text.strip() for text in row) for row in rows)
            texts = [" | ".join(row) for row in rows]
            samples = known._replace(names=texts, details=[{"text": text} for text in texts])
            if tokenizer is None or padding is None:
                names = name_by_position(self.column, opener.signature)
                inputs = {name: np.array([row[i] for row in rows], TEXT) for i, name in enumerate(names)}
                yield DataBatch(inputs, samples, InputForm(adaptable=frozenset(inputs)))
            else:
                encoded = tokenizer.encode_batch([row[0] if len(row) == 1 else tuple(row) for row in rows])
                cut += sum(bool(each.overflowing) for each in encoded)
                yield build_token_batch(encoded, samples, padding, vocabulary)
        if empty:
            text = f"{plural(empty, 'sample')} of {path.name} with an empty text"
            opener.notices.append(Notice(text, Code.EMPTY_TEXT))
        if cut:
            text = f"{plural(cut, 'sample')} cut to `max_length`, {self.max_length} tokens"
            opener.notices.append(Notice(text, Code.CUT_TEXT))
