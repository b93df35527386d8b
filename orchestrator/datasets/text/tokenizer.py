"""Load a dataset's tokenizer, and turn its encodings into batches."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.common.errors import DataError
from orchestrator.datasets.batches import DataBatch, InputForm, Padding, Samples
from orchestrator.datasets.text.vocabulary import Vocabulary, locate_config
from orchestrator.specs.paths import is_on_hub, require_file
from orchestrator.tensors.files.tensor_files import explain_read_errors
from orchestrator.tensors.files.text_files import read_numbered_lines

_ENCODING_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


def load_tokenizer(path: Path) -> Any:
    """Load a tokenizer with truncation off, since a saved one may cut to a length of its own, in silence."""
    import tokenizers

    require_file(path)
    with explain_read_errors(path):
        if path.suffix.lower() == ".txt":
            cased = any(word != word.lower() for _, word in read_numbered_lines(path) if not word.startswith("["))
            tokenizer = tokenizers.BertWordPieceTokenizer(str(path), lowercase=not cased)
        else:
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
    tokenizer.no_truncation()
    return tokenizer


def list_files_beside(tokenizer: str | None) -> Iterator[Path]:
    """Yield the files that may be read with the tokenizer."""
    if tokenizer and not is_on_hub(tokenizer):
        yield Path(locate_config(tokenizer))


def take_over_padding(tokenizer: Any, stated: str | None = None) -> Padding:
    """Turn the tokenizer's own padding off, and return how it would pad."""
    saved = tokenizer.padding or {}
    tokenizer.no_padding()
    if stated is not None and tokenizer.token_to_id(stated) is None:
        raise DataError(f"`pad_token` is {stated!r}, which the tokenizer doesn't have")
    usual = (token for token in ("[PAD]", "<pad>") if tokenizer.token_to_id(token) is not None)
    token = stated or saved.get("pad_token") or next(usual, None)
    pad_id = tokenizer.token_to_id(token) if token else None
    if saved and stated is None:
        pad_id = saved["pad_id"]
    # `enable_padding()` with no arguments saves [PAD] as id 0, whether there is such a token or not.
    has_token = bool(pad_id) or (token is not None and tokenizer.token_to_id(token) == 0)
    values = {"input_ids": pad_id or 0, "token_type_ids": saved.get("pad_type_id", 0)}
    return Padding(values, saved.get("direction") == "left", has_token)


def pad_rows(rows: Sequence[Sequence[int]], value: int, *, on_left: bool = False) -> Any:
    """Return the rows as one table, as wide as the longest."""
    table = np.full((len(rows), max(map(len, rows))), value, np.int64)
    for line, row in zip(table, rows, strict=True):
        start = len(line) - len(row) if on_left else 0
        line[start : start + len(row)] = row
    return table


def build_token_batch(
    encodings: Sequence[Any], samples: Samples, padding: Padding, vocabulary: Vocabulary | None = None
) -> DataBatch:
    inputs = {}
    for name, field in _ENCODING_FIELDS.items():
        rows = [getattr(each, field) for each in encodings]
        inputs[name] = pad_rows(rows, padding.values.get(name, 0), on_left=padding.on_left)
    return DataBatch(inputs, samples, InputForm(frozenset(inputs), frozenset(inputs), padding, vocabulary))
