"""The `text` format reads sentences or chats from a table, and may tokenize them."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import plural
from orchestrator.datasets.batches import PAIR_MARK, DataBatch, Samples
from orchestrator.datasets.table import TABLE_FILE, TableDataset
from orchestrator.datasets.table_files import TableRow, naming_row, read_table_rows, read_texts
from orchestrator.datasets.text.column_template import Template, parse_template
from orchestrator.datasets.text.groups import Grouping
from orchestrator.datasets.text.text_batches import TextEncoder, TextRow, TokenKeys
from orchestrator.datasets.tokens import chats
from orchestrator.datasets.tokens.chats import Chat, ChatTemplate
from orchestrator.specs.fields import as_list
from orchestrator.specs.paths import FilePath
from orchestrator.specs.tensor_specs import Text
from orchestrator.tensors.from_specs import Opener

Columns = Annotated[
    list[Text],
    Field(min_length=1, max_length=2),
    BeforeValidator(as_list, json_schema_input_type=list[str] | str),
]


class TextDataset(TokenKeys, TableDataset):
    format: Literal["text"]
    file: FilePath | None = Field(None, description=TABLE_FILE)  # type: ignore[assignment]
    texts: list[Text | Chat] | None = Field(None, min_length=1, description="In place of `file`: texts or chats.")
    column: Columns | None = Field(None, description="The column of the text or the chat; two for pairs.")
    template: Template | None = Field(None, description="In place of `column`: a text with columns in braces.")
    chat: bool | None = Field(None, description="Make each text a user's turn in a chat.")
    group: Text | None = Field(None, description="A column. Rows that share its value are one sample, to be ranked.")

    @model_validator(mode="after")
    def _require_keys_to_agree(self) -> Self:
        if self.texts and (clash := [x for x in ("file", "column", "template", "label", "group") if getattr(self, x)]):
            raise ValueError(f"`texts` stands in place of a table, so it clashes with `{clash[0]}`")
        if not (self.texts or self.file):
            raise ValueError("give a `file`, or the `texts` themselves")
        if self.file and (self.column is None) == (self.template is None):
            raise ValueError("give either `column` or `template`")
        if self.chat and len(self.column or ()) > 1:
            raise ValueError("`chat` takes one text; join the two columns with `template`")
        return self

    def _check_cells(self, where: str, cells: list[Any], path: Path) -> None:
        with naming_row(where):
            self._read_chat(cells) or self._read_texts(cells)

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        path = opener.fetch(self.file) if self.file else Path("`texts`")
        columns = parse_template(self.template).columns if self.template else self.column or ["text"]
        encoder = TextEncoder(self, opener, self.column or ["text"])
        template = ChatTemplate(encoder.vocabulary) if encoder.vocabulary else None
        cut = empty = answered = 0
        for rows, known in (self._read_groups if self.group else self._read_rows)(path, columns, opener):
            prompts = [self._read_prompt(row, template, opener.takes_chats) for row in rows]
            empty += sum(not all(str(cell).strip() for cell in cells) for _, cells in rows)
            answered += sum(each.last_role == "assistant" for each in prompts)
            batch, too_long = encoder.encode(prompts, known)
            cut += too_long
            yield batch
        if answered:  # A label may be that very answer.
            text = f"the prompt holds an answer in {plural(answered, 'chat')} of {path.name}, whose last turn is the "
            text += "assistant's; take that turn out, to have the model answer the user"
            opener.notices.append(Notice(text, Code.ANSWERED_CHAT, voids_a_pass=self._is_labelled(opener)))
        encoder.warn("sample", path.name, empty, cut)

    def _read_groups(
        self, path: Path, columns: Sequence[str], opener: Opener
    ) -> Iterator[tuple[list[TableRow], Samples]]:
        """`limit` counts groups, and `batch` rows."""
        rows = read_table_rows(path, [*columns, str(self.group)], self.encoding, quoted=self.quoted)
        grouping = Grouping(((where, cells[-1:]) for where, cells in rows), self.limit)
        members = grouping.list_members()
        for batch, known in self._read_rows(path, columns, opener, grouping.is_kept):
            for where, _ in (row for row in batch if not "".join(map(str, row[1])).strip()):
                raise DataError(f"{where}: the row has no text, as a line of totals hasn't, and would be ranked")
            own = list(itertools.islice(members, len(batch)))
            yield batch, known._replace(finished=sum(each.is_last for each in own), total=grouping.count, members=own)

    def _read_table(self, path: Path, columns: Sequence[str], is_kept: Array | None = None) -> Iterator[list[TableRow]]:
        if self.texts is None:
            return super()._read_table(path, columns, is_kept)
        return self._cut_into_batches((f"texts[{i}]", [text]) for i, text in enumerate(self.texts))

    def _read_prompt(self, row: TableRow, template: ChatTemplate | None, takes_chats: bool) -> TextRow:
        where, cells = row
        with naming_row(where):
            if chat := self._read_chat(cells, takes_chats):
                if not (template or takes_chats):
                    raise DataError("it is a chat, which needs a `tokenizer` with a chat template")
                name = chat[-1].get("content", "")
                return TextRow(where, name, [template.render(chat) if template else name], chat)
            return TextRow(where, PAIR_MARK.join(texts := self._read_texts(cells)), texts)

    def _read_chat(self, cells: list[Any], takes_chats: bool = False) -> Chat | None:
        cell, is_alone = cells[0], len(cells) == 1 and not self.template
        may_be_written_out = is_alone and (self.tokenizer or takes_chats) and self.chat is not False
        if may_be_written_out and isinstance(cell, str) and chats.is_written_out(cell):
            return chats.parse_chat(cell)
        if not (is_alone and isinstance(cell, list | dict)):
            return [{"role": "user", "content": self._read_texts(cells)[0]}] if self.chat else None
        return chats.read_messages(cell)

    def _read_texts(self, cells: list[Any]) -> list[str]:
        texts = read_texts(cells)
        return [parse_template(self.template).fill(texts)] if self.template else texts
