"""Read SQuAD's questions from its nested JSON, or from a row for each, as the Hugging Face hub keeps them."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import field_validator

from orchestrator.common.errors import DataError
from orchestrator.datasets.json_entries import Entry, explain_misfits
from orchestrator.datasets.table_files import TableRow, read_json_lines, read_table_rows
from orchestrator.tensors.files.text_files import read_json_text

_COLUMNS = ("question", "context", "answers", "id", "is_impossible")
_OPTIONAL = ("id", "is_impossible")


class Question(NamedTuple):
    where: str
    id: str | int | None
    text: str
    context: str
    answers: list[str]


class _SquadAnswer(Entry):
    text: str


class _NestedQuestion(Entry):
    id: str | int | None = None
    question: str
    answers: list[_SquadAnswer]
    is_impossible: bool | None = None


class _Paragraph(Entry):
    context: str
    qas: list[_NestedQuestion]


class _Article(Entry):
    paragraphs: list[_Paragraph]


class _NestedFile(Entry):
    data: list[_Article]


class _AnswerColumns(Entry):
    text: list[str]


class _FlatQuestion(Entry):
    id: str | int | None = None
    question: str
    context: str
    answers: _AnswerColumns
    is_impossible: bool | None = None

    @field_validator("answers", mode="before")
    @classmethod
    def _gather_texts(cls, answers: Any) -> Any:
        """Rows that were flattened by hand keep the nested file's list of answers, or only their texts."""
        if isinstance(answers, dict):
            return answers
        if not isinstance(answers, list):
            raise ValueError("it must be {text: [...]}, or a list of answers")
        return {"text": [each.get("text") if isinstance(each, dict) else each for each in answers]}


def read_questions(path: Path, limit: int | None) -> tuple[list[Question], bool]:
    """Return the first questions, and whether any in the whole file is unanswerable."""
    questions: list[Question] = []
    has_unanswerable = False
    for question in _read_any_layout(path):
        has_unanswerable |= not question.answers
        if len(questions) != limit:
            questions.append(question)
    if not questions:
        raise DataError(f"{path} holds no questions")
    return questions, has_unanswerable


def _read_any_layout(path: Path) -> Iterator[Question]:
    if path.suffix.lower() in (".parquet", ".jsonl", ".ndjson"):
        return _read_flat(_name_cells(read_table_rows(path, _COLUMNS, "utf-8", _OPTIONAL)))
    try:
        whole = json.loads(read_json_text(path))
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise DataError(f"{path} is not JSON, JSON Lines or Parquet: {error}") from None
        # The `datasets` library saves JSON Lines under any name.
        return _read_flat(_name_cells(read_json_lines(path, _COLUMNS, _OPTIONAL, "utf-8")))
    key, rows = ("data", whole.get("data", [whole])) if isinstance(whole, dict) else ("", whole)
    if isinstance(rows, list) and any(isinstance(row, dict) and "question" in row for row in rows[:1]):
        return _read_flat((f"{path}: {key}[{i}]", row) for i, row in enumerate(rows))
    return _read_nested(path, whole)


def _name_cells(rows: Iterable[TableRow]) -> Iterator[tuple[str, object]]:
    return ((where, dict(zip(_COLUMNS, cells, strict=True))) for where, cells in rows)


def _read_flat(rows: Iterable[tuple[str, object]]) -> Iterator[Question]:
    """Here a question with no answers is an unanswerable one, since the hub's rows have no mark for that."""
    may_be_hidden, where = True, None
    for where, row in rows:
        with explain_misfits(where, "SQuAD"):
            entry = _FlatQuestion.model_validate(row)
        answers = list(filter(str.strip, entry.answers.text))
        if not answers and entry.is_impossible is False:
            raise DataError(f"{where} has no answer, and its `is_impossible` is false")
        may_be_hidden &= not (answers or entry.is_impossible)
        yield Question(where, entry.id, entry.question, entry.context, answers)
    if where and may_be_hidden:
        raise DataError(f"{where} has no answer, and nor has any row before it; a test split keeps its answers hidden")


def _read_nested(path: Path, whole: object) -> Iterator[Question]:
    with explain_misfits(str(path), "SQuAD"):
        articles = _NestedFile.model_validate(whole).data
    for a, article in enumerate(articles):
        for p, paragraph in enumerate(article.paragraphs):
            for q, entry in enumerate(paragraph.qas):
                where = f"{path}: data[{a}].paragraphs[{p}].qas[{q}]"
                if not (any(each.text.strip() for each in entry.answers) or entry.is_impossible):
                    raise DataError(f"{where} has no answer, and isn't marked `is_impossible`")
                yield Question(where, entry.id, entry.question, paragraph.context, [x.text for x in entry.answers])
