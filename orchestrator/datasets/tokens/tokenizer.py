"""Encode a dataset's texts, and turn the encodings into batches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common.errors import DataError
from orchestrator.datasets.batches import DataBatch, InputForm, Padding, Samples
from orchestrator.datasets.tokens.long_texts import cut_the_longer, encode_within_limit
from orchestrator.datasets.tokens.vocabulary import Vocabulary, read_token

TOKENIZER = "A checkpoint's folder or repository, its `tokenizer.json`, or a WordPiece `vocab.txt`."
_EXTRA_TOKENS = 4  # A repeated BOS is dropped later, so a few more are kept.
_ENCODING_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


class Tokens(NamedTuple):
    """These are one row's tokens, under the names that an encoding has for them."""

    ids: list[int]
    type_ids: list[int]
    attention_mask: list[int]
    is_cut: bool = False
    kept: slice = slice(None)  # They cover this part of a lone text.


def encode_text(vocabulary: Vocabulary, texts: Sequence[str], most: int | None, *, adds_special: bool) -> Tokens:
    """Encode a text or a pair. One that brings its own BOS, as pasted markup does, gets no second."""
    tokenizer = vocabulary.tokenizer
    whole = texts[0]
    if most:
        texts = cut_the_longer(tokenizer, texts, most + _EXTRA_TOKENS, cuts_on_left=vocabulary.cuts_on_left)
    encoding = encode_within_limit(tokenizer, *texts, add_special_tokens=adds_special)
    spare = vocabulary.count_spare_first(encoding.ids)
    is_cut = most is not None and len(encoding) - spare > most
    kept = slice(None)
    if most and is_cut:
        side = "left" if vocabulary.cuts_on_left else "right"
        tokenizer.enable_truncation(most + spare * (side == "right"), direction=side)
        encoding = tokenizer.encode(*texts, add_special_tokens=adds_special)
        tokenizer.no_truncation()
        spare = vocabulary.count_spare_first(encoding.ids)
        spans = [(start, end) for start, end in encoding.offsets if end > start] or [(0, 0)]
        kept = slice(len(whole) - len(texts[0]) + spans[0][0], None) if side == "left" else slice(spans[-1][1])
    return Tokens(encoding.ids[spare:], encoding.type_ids[spare:], encoding.attention_mask[spare:], is_cut, kept)


def choose_padding(vocabulary: Vocabulary, stated: str | None = None) -> Padding:
    """Return how the checkpoint pads. `stated` is the dataset's `pad_token`."""
    tokenizer, settings, saved = vocabulary.tokenizer, vocabulary.settings, vocabulary.saved_padding
    if stated is not None and tokenizer.token_to_id(stated) is None:
        raise DataError(f"`pad_token` is {stated!r}, which the tokenizer doesn't have")
    # `enable_padding()` with no arguments saves [PAD] as id 0, whether there is such a token or not.
    named = stated, read_token(settings, "pad_token"), *([saved["pad_token"]] if saved else ["[PAD]", "<pad>"])
    ids = [tokenizer.token_to_id(token) if token else None for token in named]
    ids.insert(2, saved.get("pad_id") or None)
    pad_id = next((each for each in ids if each is not None), None)
    values = {"input_ids": pad_id or 0, "token_type_ids": saved.get("pad_type_id", 0)}
    return Padding(values, settings.get("padding_side", saved.get("direction")) == "left", pad_id is not None)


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
