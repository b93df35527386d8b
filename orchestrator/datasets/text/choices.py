"""The `choices` format reads questions, and makes a row of each choice after its question's context."""

import ast
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import plural, shorten
from orchestrator.datasets.batches import Choices, DataBatch, InputForm, Padding, Samples
from orchestrator.datasets.table import TableDataset
from orchestrator.datasets.table_files import naming_row, read_texts
from orchestrator.datasets.text.column_template import Template, parse_template
from orchestrator.datasets.tokens.long_texts import encode_within_limit, keep_enough
from orchestrator.datasets.tokens.tokenizer import TOKENIZER, pad_rows
from orchestrator.datasets.tokens.tokenizer_files import load_vocabulary
from orchestrator.datasets.tokens.vocabulary import Vocabulary
from orchestrator.specs.fields import Count
from orchestrator.specs.paths import CheckpointPath
from orchestrator.specs.tensor_specs import Text
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.labels import LabelColumn
from orchestrator.tensors.plain.token_inputs import IDS, MASK


class ChoicesDataset(TableDataset):
    """`limit` counts questions, and `batch` the choices in one call, whichever questions those belong to."""

    format: Literal["choices"]
    tokenizer: CheckpointPath = Field(description=TOKENIZER)
    context: Template = Field(description="What the choices follow: a text with columns in braces.")
    choices: Text = Field(description="The column with a list of texts for each question.")
    normalize: bool = Field(False, description="Divide each score by its choice's length in characters.")
    special_tokens: bool = Field(True, description="Start each context with BOS, if the tokenizer adds one.")
    max_length: Count | None = Field(None, description="Cut a context's start, to fit a choice in so many tokens.")

    is_for_a_decoder = leaves_padding_out = True
    label_kind = "class"

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        path, vocabulary = opener.fetch(self.file), load_vocabulary(self.tokenizer, opener)
        columns, cut = [*parse_template(self.context).columns, self.choices], 0
        are_even = len(set(self._count_choices(path, columns))) == 1
        for rows, known in self._read_rows(path, columns, opener):
            questions = [self._read_question(cells) for _, cells in rows]
            ids, scored = [], []
            for (where, _), (context, choices) in zip(rows, questions, strict=True):
                with naming_row(where):
                    end = context
                    if self.max_length:
                        end = keep_enough(vocabulary.tokenizer, context, self.max_length, cuts_on_left=True)
                    for before, own in _encode(vocabulary, end, choices, self._list_first(vocabulary)):
                        ids.append(self._fit(before, own, vocabulary))
                        scored.append(len(own))
                        cut += len(ids[-1]) < len(before) + len(own)
            texts = [f"{context} {choice}" for context, choices in questions for choice in choices]
            details = [{"name": text, "text": text} for text in texts]
            by_row = Samples(len(ids), len(ids), names=texts, details=details, scored_tokens=scored)
            divisors = [np.array([len(x) if self.normalize else 1 for x in choices]) for _, choices in questions]
            samples = known._replace(
                names=[_name_question(*each) for each in questions],
                details=[{"text": context, "choices": choices} for context, choices in questions],
                choices=Choices(by_row, divisors, are_even),
            )
            inputs = {IDS: pad_rows(ids, 0), MASK: pad_rows([[1] * len(each) for each in ids], 0)}
            yield DataBatch(inputs, samples, InputForm(frozenset(inputs), frozenset(inputs), Padding({}), vocabulary))
        if cut:
            text = f"the context of {plural(cut, 'choice')} cut to `max_length`, {self.max_length} tokens"
            opener.notices.append(Notice(text, Code.CUT_TEXT))

    def _count_choices(self, path: Path, columns: list[str]) -> Iterator[int]:
        """Yield how many each question has, and refuse a label that names none of them."""
        labels = LabelColumn(self.classes, self.label_kind)
        for where, cells in (row for batch in self._read_table(path, columns) for row in batch):
            with naming_row(where):
                count = len(self._read_question(cells[: len(columns)])[1])
            if self.label:
                labels.settle_kind([(where, cells[-1])])
                if not 0 <= (label := labels.parse_class(cells[-1])) < count:
                    advice = "for other names or numbers, list those in `classes`"
                    raise DataError(f"{where}: the label is {label}, and its choices are 0 to {count - 1}; {advice}")
            yield count

    def _read_question(self, cells: list[Any]) -> tuple[str, list[str]]:
        context, choices = parse_template(self.context).fill(read_texts(cells[:-1])), _parse_list(cells[-1])
        if not isinstance(choices, list) or len(choices) < 2:
            given = shorten(repr(cells[-1]), 40)
            raise DataError(f'`choices` needs a list of two texts or more, such as ["yes", "no"], and has {given}')
        texts = read_texts(choices)
        if not all(map(str.strip, texts)):
            raise DataError("a choice is empty")
        return context, texts

    def _list_first(self, vocabulary: Vocabulary) -> list[int]:
        return vocabulary.added_first * self.special_tokens

    def _fit(self, before: list[int], own: list[int], vocabulary: Vocabulary) -> list[int]:
        if not self.max_length or len(before) + len(own) <= self.max_length:
            return before + own
        first = self._list_first(vocabulary)
        if (room := self.max_length - len(own) - len(first)) < 1:
            raise DataError(f"a choice of {plural(len(own), 'token')} leaves its context no room; raise `max_length`")
        return first + before[-room:] + own


def _encode(
    vocabulary: Vocabulary, context: str, choices: list[str], first: list[int]
) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the context's tokens with each choice's. As in lm-evaluation-harness, its last spaces are the choice's."""
    texts = [context.rstrip(), *(f"{context} {choice}" for choice in choices)]
    alone, *joined = (encode_within_limit(vocabulary.tokenizer, text, add_special_tokens=False).ids for text in texts)
    before = (first + alone)[vocabulary.count_spare_first(first + alone) :]
    if not before:
        raise DataError("the context is empty, so nothing predicts a choice's first token")
    for choice, ids in zip(choices, joined, strict=True):
        if len(ids) <= len(alone):  # It would be certain, and win.
            raise DataError(f"the choice {shorten(choice, 40)!r} adds no token to the context")
        yield before, ids[len(alone) :]


def _parse_list(cell: Any) -> Any:
    """A table with no cell for a list holds one as JSON has it, or as pandas prints it."""
    for parse in (json.loads, ast.literal_eval) if isinstance(cell, str) else ():
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            parsed = parse(cell.strip())
            json.dumps(parsed, ensure_ascii=False).encode()  # Half of a character fails here.
            return parsed
    return cell


def _name_question(context: str, choices: list[str]) -> str:
    """A context ends with its question, after any examples."""
    end = context if len(context) <= 160 else f"…{context[-160:]}"
    return " ".join([end, *(f"({number}) {shorten(choice, 40)}" for number, choice in enumerate(choices))])
