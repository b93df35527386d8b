import json
import re

import pyarrow.parquet
import pytest

from orchestrator.common.errors import DataError
from orchestrator.datasets.text.squad_files import read_questions

ROWS = [
    {"id": "a", "context": "Zoë sings", "question": "who", "answers": {"text": ["Zoë"], "answer_start": [0]}},
    {"id": "b", "context": "Zoë sings", "question": "where", "answers": {"text": [], "answer_start": []}},
]


def to_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", to_lines(ROWS)),
        ("lines.json", to_lines(ROWS)),
        ("data.json", json.dumps({"version": 2, "data": ROWS}, indent=1)),
        ("list.json", json.dumps(ROWS)),
        ("texts.jsonl", to_lines({**row, "answers": row["answers"]["text"]} for row in ROWS)),
        ("maps.jsonl", to_lines({**row, "answers": [{"text": x} for x in row["answers"]["text"]]} for row in ROWS)),
        ("a.parquet", None),
    ],
    ids=lambda value: value if value and len(value) < 20 else "",
)
def test_flat_rows_in_any_file(tmp_path, name, text):
    path = tmp_path / name
    path.write_text(text) if text else pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), path)
    questions, has_unanswerable = read_questions(path, None)
    assert [each[1:] for each in questions] == [("a", "who", "Zoë sings", ["Zoë"]), ("b", "where", "Zoë sings", [])]
    assert has_unanswerable and read_questions(path, 1) == (questions[:1], True)


def test_a_lone_row_with_an_answer_allows_no_empty_one(tmp_path):
    (tmp_path / "a.json").write_text(to_lines(ROWS[:1]))
    [question], has_unanswerable = read_questions(tmp_path / "a.json", None)
    assert (question.answers, has_unanswerable) == (["Zoë"], False)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("a.jsonl", {"context": None}, "a.jsonl:2 is not in SQuAD's format: context"),
        ("a.jsonl", {"answers": None}, "a.jsonl:2 is not in SQuAD's format: answers"),
        ("a.jsonl", {"answers": {"text": [None]}}, "a.jsonl:2 is not in SQuAD's format: answers.text[0]"),
        ("a.jsonl", {"is_impossible": False}, "a.jsonl:2 has no answer, and its `is_impossible` is false"),
        ("a.json", {"question": ["who"]}, "a.json:2 is not in SQuAD's format: question"),
        ("a.json", {"question": "who \ud83d"}, "a.json:2: \\ud83d is half of a character"),
    ],
)
def test_a_bad_row_is_named(tmp_path, name, change, words):
    (tmp_path / name).write_text(to_lines([ROWS[0], ROWS[1] | change]))
    with pytest.raises(DataError, match=re.escape(words)):
        read_questions(tmp_path / name, None)


@pytest.mark.parametrize("answers", [[], [""]])
def test_a_split_whose_answers_are_hidden_is_refused(tmp_path, answers):
    (tmp_path / "a.jsonl").write_text(to_lines({**row, "answers": answers} for row in ROWS))
    with pytest.raises(DataError, match="keeps its answers hidden"):
        read_questions(tmp_path / "a.jsonl", None)
