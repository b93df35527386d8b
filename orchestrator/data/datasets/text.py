"""Sentences from a table, through a tokenizer."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from orchestrator.data.datasets.base import DataBatch, Dataset, Padding
from orchestrator.data.datasets.records import Record, read_records
from orchestrator.data.paths import FilePath, require_file
from orchestrator.data.signature import named_by_position
from orchestrator.data.specs import Text
from orchestrator.data.tensor_files import reading
from orchestrator.data.tensors import Opener
from orchestrator.data.text_files import class_index, numbered_lines
from orchestrator.dtypes import TEXT, Values
from orchestrator.errors import DataError
from orchestrator.fields import Count
from orchestrator.notices import Code, Notice
from orchestrator.wording import plural, suggest

_ENCODING_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
Columns = Annotated[
    list[Text],
    BeforeValidator(
        lambda value: value if isinstance(value, list) else [value], json_schema_input_type=str | list[str]
    ),
]


class TextDataset(Dataset):
    format: Literal["text"]
    file: FilePath = Field(description="CSV, TSV, JSON Lines or Parquet, with a header.")
    column: Columns = Field(min_length=1, max_length=2, description="The text's column; two for pairs.")
    label: Text | None = Field(None, description="The label's column.")
    classes: list[Text] | None = Field(None, description="The labels' names, in index order.")
    tokenizer: FilePath | None = Field(None, description="A `tokenizer.json` or a WordPiece `vocab.txt`.")
    max_length: Count | None = Field(None, description="Cut each sample to this many tokens.")
    pad_token: Text | None = Field(None, description="The token to pad with, where the tokenizer has none.")
    encoding: str = "utf-8"

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {encoding!r}") from None
        return codecs.lookup(encoding).name

    @model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        if self.classes and not self.label:
            raise ValueError("`classes` needs `label`")
        if self.classes and len(set(self.classes)) < len(self.classes):
            raise ValueError("`classes` names a class twice")
        for key in ("max_length", "pad_token"):
            if getattr(self, key) is not None and not self.tokenizer:
                raise ValueError(f"`{key}` needs `tokenizer`")
        return self

    def may_provide(self) -> set[str]:
        return self._given(labels=self.label)

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        path, count = opener.fetch(self.file), len(self.column)
        tokenizer = _load_tokenizer(opener.fetch(self.tokenizer), self.max_length) if self.tokenizer else None
        padding = None if tokenizer is None else _enable_padding(tokenizer, self.pad_token)
        columns = [*self.column, *([self.label] if self.label else [])]
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        # A first pass finds a bad row before any model time is spent, and gives progress its total.
        total = sum(len(self._checked(batch)) for batch in self._batched(read_records(path, columns, encoding)))
        if not total:
            raise DataError(f"{path} holds no samples")
        cut = empty = 0
        for batch in self._batched(read_records(path, columns, encoding)):
            rows = self._checked(batch)
            texts = [row[0] if count == 1 else tuple(row[:2]) for row in rows]
            empty += sum(not all(text.strip() for text in row[:count]) for row in rows)
            if tokenizer is None:
                inputs = self._plain_inputs(rows, opener)
            else:
                encoded = tokenizer.encode_batch(texts)
                cut += sum(bool(each.overflowing) for each in encoded)
                inputs = {
                    name: np.array([getattr(each, field) for each in encoded], np.int64)
                    for name, field in _ENCODING_FIELDS.items()
                }
            yield DataBatch(
                inputs,
                labels=np.array([row[-1] for row in rows], np.int64) if self.label else None,
                texts=[" | ".join(row[:count]) for row in rows],
                adaptable=frozenset(inputs),
                optional=frozenset(inputs if tokenizer else ()),
                samples=len(rows),
                total=total,
                padding=padding,
            )
        if empty:
            opener.notices.append(
                Notice(f"{plural(empty, 'sample')} of {path.name} with an empty text", Code.EMPTY_TEXT)
            )
        if cut:
            text = f"{plural(cut, 'sample')} cut to `max_length`, {self.max_length} tokens"
            opener.notices.append(Notice(text, Code.CUT_TEXT))

    def _plain_inputs(self, rows: list[list[Any]], opener: Opener) -> Values:
        names = named_by_position(self.column, opener.signature)
        return {name: np.array([row[i] for row in rows], TEXT) for i, name in enumerate(names)}

    def _checked(self, records: list[Record]) -> list[list[Any]]:
        rows = []
        for where, cells in records:
            if None in cells[: len(self.column)]:
                raise DataError(f"{where}: the text is missing")
            texts: list[Any] = [str(cell) for cell in cells[: len(self.column)]]
            rows.append([*texts, self._class_index(cells[-1], where)] if self.label else texts)
        return rows

    def _class_index(self, cell: object, where: str) -> int:
        label = "" if cell is None else str(cell).strip()
        if not label:
            raise DataError(f"{where}: the label is missing")
        classes = self.classes or []
        if label in classes:
            return classes.index(label)
        alike = [i for i, name in enumerate(classes) if name.casefold() == label.casefold()]
        if len(alike) == 1:
            return alike[0]
        if isinstance(cell, bool):
            return int(cell)
        index = class_index(label)
        if index is not None and not any(name.isdecimal() for name in classes):
            return index
        advice = suggest(label, classes) if classes else "list the names in `classes`"
        raise DataError(f"{where}: the label {label!r} is not a class; {advice}")


def _load_tokenizer(path: Path, max_length: int | None) -> Any:
    import tokenizers

    require_file(path)
    with reading(path):
        if path.suffix.lower() == ".txt":
            cased = any(word != word.lower() for _, word in numbered_lines(path) if not word.startswith("["))
            tokenizer = tokenizers.BertWordPieceTokenizer(str(path), lowercase=not cased)
        else:
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
    if max_length:
        tokenizer.enable_truncation(max_length)
    else:  # A saved tokenizer may cut to a length of its own, in silence.
        tokenizer.no_truncation()
    return tokenizer


def _enable_padding(tokenizer: Any, stated: str | None) -> Padding:
    """To the batch's longest, whatever length was saved with the tokenizer."""
    saved = tokenizer.padding or {}
    if stated is not None and tokenizer.token_to_id(stated) is None:
        raise DataError(f"`pad_token` is {stated!r}, which the tokenizer doesn't have")
    usual = (token for token in ("[PAD]", "<pad>") if tokenizer.token_to_id(token) is not None)
    token = stated or saved.get("pad_token") or next(usual, None)
    pad_id = tokenizer.token_to_id(token) if token else None
    if saved and stated is None:
        pad_id = saved["pad_id"]
    direction, type_id = saved.get("direction", "right"), saved.get("pad_type_id", 0)
    tokenizer.enable_padding(direction=direction, pad_id=pad_id or 0, pad_type_id=type_id)
    # `enable_padding()` with no arguments saves [PAD] as id 0, whether there is such a token or not.
    has_token = bool(pad_id) or (token is not None and tokenizer.token_to_id(token) == 0)
    return Padding({"input_ids": pad_id or 0, "token_type_ids": type_id}, direction == "left", has_token)
