"""Make batches of texts: as tokens if the dataset has a `tokenizer`, and otherwise as they are."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from orchestrator.common.dtypes import TEXT
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import plural
from orchestrator.datasets.batches import PAIR_MARK, DataBatch, InputForm, Prompt, Samples
from orchestrator.datasets.tokens.chats import Chat
from orchestrator.datasets.tokens.tokenizer import TOKENIZER, Tokens, build_token_batch, choose_padding, encode_text
from orchestrator.datasets.tokens.tokenizer_files import load_vocabulary
from orchestrator.datasets.tokens.vocabulary import Vocabulary
from orchestrator.specs.fields import Count
from orchestrator.specs.paths import CheckpointPath
from orchestrator.specs.tensor_specs import Spec, Text
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.plain.signature import name_by_position


class TokenKeys(Spec):
    tokenizer: CheckpointPath | None = Field(None, description=TOKENIZER)
    special_tokens: bool = Field(True, description="Let the tokenizer add its own around a text, such as BOS.")
    max_length: Count | None = Field(None, description="Cut each text to this many tokens.")
    pad_token: Text | None = Field(None, description="The token to pad with, where the tokenizer has none.")

    @model_validator(mode="after")
    def _require_a_tokenizer(self) -> Self:
        stated = {"max_length": self.max_length, "pad_token": self.pad_token}
        for key, value in (stated | {"special_tokens": not self.special_tokens}).items():
            if value and not self.tokenizer:
                raise ValueError(f"`{key}` needs `tokenizer`, which has the chat template and the special tokens")
        return self


class TextRow(NamedTuple):
    where: str
    name: str  # Reports show this.
    texts: list[str]  # One, or a pair.
    chat: Chat | None = None  # It has only its template's special tokens.

    @property
    def last_role(self) -> str | None:
        return self.chat[-1]["role"] if self.chat else None

    def to_sent(self, tokens: Tokens | None = None) -> Prompt:
        """Return it for a server. A text is cut as its tokens were."""
        return self.chat or self.texts[0][tokens.kept if tokens else slice(None)]


class TextEncoder:
    def __init__(self, keys: TokenKeys, opener: Opener, columns: Sequence[str] = ("text",)) -> None:
        self._keys, self._opener, self._columns = keys, opener, columns
        self.vocabulary = load_vocabulary(keys.tokenizer, opener) if keys.tokenizer else None
        self._padding = choose_padding(self.vocabulary, keys.pad_token) if self.vocabulary else None

    def encode(self, rows: list[TextRow], known: Samples) -> tuple[DataBatch, int]:
        """Return the batch, and how many of its rows were cut."""
        vocabulary, keys, has_one_text = self.vocabulary, self._keys, len(rows[0].texts) == 1
        details = [
            {"text": PAIR_MARK.join(x.texts), **more}
            for x, more in zip(rows, known.details or [{}] * len(rows), strict=True)
        ]
        samples = known._replace(names=[each.name for each in rows], details=details)
        if vocabulary is None or self._padding is None:
            samples = samples._replace(prompts=list(map(TextRow.to_sent, rows)) if has_one_text else None)
            names = name_by_position(self._columns, self._opener.signature)
            inputs = {name: np.array([each.texts[i] for each in rows], TEXT) for i, name in enumerate(names)}
            return DataBatch(inputs, samples, InputForm(adaptable=frozenset(inputs))), 0
        encoded = [
            encode_text(vocabulary, each.texts, keys.max_length, adds_special=keys.special_tokens and not each.chat)
            for each in rows
        ]
        _require_whole_chats(rows, encoded, vocabulary)
        samples = samples._replace(prompts=list(map(TextRow.to_sent, rows, encoded)) if has_one_text else None)
        batch = build_token_batch(encoded, samples, self._padding, vocabulary)
        form = batch.form._replace(has_chats=any(each.last_role for each in rows))
        return batch._replace(form=form), sum(each.is_cut for each in encoded)

    def warn(self, noun: str, file: str, empty: int, cut: int) -> None:
        if empty:
            self._opener.notices.append(Notice(f"{plural(empty, noun)} of {file} with an empty text", Code.EMPTY_TEXT))
        if cut:
            text = f"{plural(cut, noun)} cut to `max_length`, {self._keys.max_length} tokens"
            self._opener.notices.append(Notice(text, Code.CUT_TEXT))


def _require_whole_chats(rows: list[TextRow], encoded: list[Tokens], vocabulary: Vocabulary) -> None:
    for row, tokens in zip(rows, encoded, strict=True):
        if row.last_role and tokens.is_cut and not vocabulary.cuts_on_left:
            raise DataError(
                f"{row.where}: `max_length` would cut off the chat's end, where the answer starts; raise it"
            )
        if row.last_role and (markup := vocabulary.find_leading_markup(row.name)):
            why = f"a message starts with {markup!r}, and the chat template would add its markup a second time"
            raise DataError(f"{row.where}: {why}; take the markup out, or don't set `chat: true`")
