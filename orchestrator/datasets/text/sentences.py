"""The `text` format reads sentences or chats from a table, and may tokenize them."""

import contextlib
import functools
import numbers
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from orchestrator.common.dtypes import TEXT
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import plural
from orchestrator.datasets.batches import DataBatch, InputForm, Prompt
from orchestrator.datasets.table import TABLE_FILE, TableDataset
from orchestrator.datasets.table_files import TableRow
from orchestrator.datasets.text import chats
from orchestrator.datasets.text.chats import Chat, ChatTemplate
from orchestrator.datasets.text.column_template import ColumnTemplate
from orchestrator.datasets.text.tokenizer import TOKENIZER, Tokens, build_token_batch, choose_padding, encode_text
from orchestrator.datasets.text.tokenizer_files import load_vocabulary
from orchestrator.datasets.text.vocabulary import Vocabulary
from orchestrator.specs.fields import Count, as_list
from orchestrator.specs.paths import CheckpointPath, FilePath
from orchestrator.specs.tensor_specs import Text
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.plain.signature import name_by_position

Columns = Annotated[
    list[Text],
    Field(min_length=1, max_length=2),
    BeforeValidator(as_list, json_schema_input_type=list[str] | str),
]


class _Prompt(NamedTuple):
    name: str  # Reports show this.
    texts: list[str]  # One, or a pair.
    adds_special: bool = False  # A chat has only its template's special tokens.
    chat: Chat | None = None

    @property
    def last_role(self) -> str | None:
        return self.chat[-1]["role"] if self.chat else None

    def to_sent(self, tokens: Tokens | None = None) -> Prompt:
        """Return it for a server. A text is cut as its tokens were."""
        return self.chat or self.texts[0][tokens.kept if tokens else slice(None)]


class TextDataset(TableDataset):
    format: Literal["text"]
    file: FilePath | None = Field(None, description=TABLE_FILE)  # type: ignore[assignment]
    texts: list[Text | Chat] | None = Field(None, min_length=1, description="In place of `file`: texts or chats.")
    column: Columns | None = Field(None, description="The column of the text or the chat; two for pairs.")
    template: Text | None = Field(None, description="In place of `column`: a text with columns in braces.")
    tokenizer: CheckpointPath | None = Field(None, description=TOKENIZER)
    chat: bool | None = Field(None, description="Make each text a user's turn in a chat.")
    special_tokens: bool = Field(True, description="Let the tokenizer add its own around a text, such as BOS.")
    max_length: Count | None = Field(None, description="Cut each sample to this many tokens.")
    pad_token: Text | None = Field(None, description="The token to pad with, where the tokenizer has none.")

    @field_validator("template")
    @classmethod
    def _require_valid_template(cls, template: str | None) -> str | None:
        if template is not None:
            ColumnTemplate(template)
        return template

    @model_validator(mode="after")
    def _require_keys_to_agree(self) -> Self:
        if self.texts and (clash := [x for x in ("file", "column", "template", "label") if getattr(self, x)]):
            raise ValueError(f"`texts` stands in place of a table, so it clashes with `{clash[0]}`")
        if not (self.texts or self.file):
            raise ValueError("give a `file`, or the `texts` themselves")
        if self.file and (self.column is None) == (self.template is None):
            raise ValueError("give either `column` or `template`")
        if self.chat and len(self.column or ()) > 1:
            raise ValueError("`chat` takes one text; join the two columns with `template`")
        stated = {"max_length": self.max_length, "pad_token": self.pad_token}
        for key, value in (stated | {"special_tokens": not self.special_tokens}).items():
            if value and not self.tokenizer:
                raise ValueError(f"`{key}` needs `tokenizer`, which has the chat template and the special tokens")
        return self

    def _check_cells(self, where: str, cells: list[Any], path: Path) -> None:
        with _naming_row(where):
            self._read_chat(cells) or self._read_texts(cells)

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        path = opener.fetch(self.file) if self.file else Path("`texts`")
        columns = _parse_template(self.template).columns if self.template else self.column or ["text"]
        vocabulary = load_vocabulary(self.tokenizer, opener) if self.tokenizer else None
        padding = choose_padding(vocabulary, self.pad_token) if vocabulary else None
        template = ChatTemplate(vocabulary) if vocabulary else None
        cut = empty = answered = 0
        for rows, known in self._read_rows(path, columns, opener):
            prompts = [self._read_prompt(row, template, opener.takes_chats) for row in rows]
            empty += sum(not all(str(cell).strip() for cell in cells) for _, cells in rows)
            details = [{"text": " | ".join(each.texts)} for each in prompts]
            samples = known._replace(names=[each.name for each in prompts], details=details)
            answered += sum(each.last_role == "assistant" for each in prompts)
            has_one_text = len(prompts[0].texts) == 1
            if vocabulary is None or padding is None:
                samples = samples._replace(prompts=list(map(_Prompt.to_sent, prompts)) if has_one_text else None)
                names = name_by_position(self.column or ["text"], opener.signature)
                inputs = {name: np.array([each.texts[i] for each in prompts], TEXT) for i, name in enumerate(names)}
                yield DataBatch(inputs, samples, InputForm(adaptable=frozenset(inputs)))
            else:
                encoded = [
                    encode_text(vocabulary, x.texts, self.max_length, adds_special=x.adds_special) for x in prompts
                ]
                _require_whole_chats(rows, prompts, encoded, vocabulary)
                cut += sum(each.is_cut for each in encoded)
                samples = samples._replace(
                    prompts=list(map(_Prompt.to_sent, prompts, encoded)) if has_one_text else None
                )
                batch = build_token_batch(encoded, samples, padding, vocabulary)
                yield batch._replace(form=batch.form._replace(has_chats=any(each.last_role for each in prompts)))
        if answered:  # A label may be that very answer.
            text = f"the prompt holds an answer in {plural(answered, 'chat')} of {path.name}, whose last turn is the "
            text += "assistant's; take that turn out, to have the model answer the user"
            opener.notices.append(Notice(text, Code.ANSWERED_CHAT, voids_a_pass=self._is_labelled(opener)))
        if empty:
            text = f"{plural(empty, 'sample')} of {path.name} with an empty text"
            opener.notices.append(Notice(text, Code.EMPTY_TEXT))
        if cut:
            text = f"{plural(cut, 'sample')} cut to `max_length`, {self.max_length} tokens"
            opener.notices.append(Notice(text, Code.CUT_TEXT))

    def _read_table(self, path: Path, columns: Sequence[str]) -> Iterator[list[TableRow]]:
        if self.texts is None:
            return super()._read_table(path, columns)
        return self._cut_into_batches((f"texts[{i}]", [text]) for i, text in enumerate(self.texts))

    def _read_prompt(self, row: TableRow, template: ChatTemplate | None, takes_chats: bool) -> _Prompt:
        where, cells = row
        with _naming_row(where):
            if chat := self._read_chat(cells, takes_chats):
                if not (template or takes_chats):
                    raise DataError("it is a chat, which needs a `tokenizer` with a chat template")
                name = chat[-1].get("content", "")
                return _Prompt(name, [template.render(chat) if template else name], chat=chat)
            return _Prompt(" | ".join(texts := self._read_texts(cells)), texts, self.special_tokens)

    def _read_chat(self, cells: list[Any], takes_chats: bool = False) -> Chat | None:
        cell, is_alone = cells[0], len(cells) == 1 and not self.template
        may_be_written_out = is_alone and (self.tokenizer or takes_chats) and self.chat is not False
        if may_be_written_out and isinstance(cell, str) and chats.is_written_out(cell):
            return chats.parse_chat(cell)
        if not (is_alone and isinstance(cell, list | dict)):
            return [{"role": "user", "content": self._read_texts(cells)[0]}] if self.chat else None
        return chats.read_messages(cell)

    def _read_texts(self, cells: list[Any]) -> list[str]:
        if any(cell is None or cell != cell for cell in cells):
            raise DataError("the text is missing")
        if any(isinstance(cell, bool) or not isinstance(cell, str | numbers.Number) for cell in cells):
            raise DataError("a cell is neither text nor a number; see that `column` or `template` names the right one")
        texts = list(map(str, cells))
        return [_parse_template(self.template).fill(texts)] if self.template else texts


def _require_whole_chats(
    rows: list[TableRow], prompts: list[_Prompt], encoded: list[Tokens], vocabulary: Vocabulary
) -> None:
    for (where, _), prompt, tokens in zip(rows, prompts, encoded, strict=True):
        if prompt.last_role and tokens.is_cut and not vocabulary.cuts_on_left:
            raise DataError(f"{where}: `max_length` would cut off the chat's end, where the answer starts; raise it")
        if prompt.last_role and (markup := vocabulary.find_leading_markup(prompt.name)):
            why = f"a message starts with {markup!r}, and the chat template would add its markup a second time"
            raise DataError(f"{where}: {why}; take the markup out, or don't set `chat: true`")


_parse_template = functools.lru_cache(maxsize=8)(ColumnTemplate)


@contextlib.contextmanager
def _naming_row(where: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{where}: {error}") from None
