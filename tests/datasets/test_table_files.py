import csv
import json
import math
import re

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.common.errors import DataError
from orchestrator.datasets.table_files import read_table_rows

PROMPTS = ["<|user|>\nHello\n\n<|assistant|>", 'Say "hi" now', '"Hi"', "    return x", "a\tb", 'he said, "no"', ""]


def read(path, columns=("text",), quoted=None):
    return [cells[0] for _, cells in read_table_rows(path, columns, "utf-8", quoted=quoted)]


def save_with_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(rows)
    return path


@pytest.mark.parametrize("name", ["a.tsv", "a.csv"])
@pytest.mark.parametrize("prompt", PROMPTS)
def test_prompts_as_programs_save_them(tmp_path, name, prompt):
    path, texts = tmp_path / name, [prompt, "plain"]
    assert read(save_with_csv(path, [["text"], *zip(texts)])) == texts
    pd.DataFrame({"text": texts, "label": 1}).to_csv(path, sep="\t" if name == "a.tsv" else ",")
    assert read(path) == texts


@given(st.lists(st.lists(st.text('a ",\t\n', max_size=5), min_size=2, max_size=2), max_size=4))
def test_what_csv_writer_saves_is_never_misread(tmp_path_factory, rows):
    rows = [[text, f"{other}x"] for text, other in rows]
    for name in ("a.tsv", "a.csv"):
        path = save_with_csv(tmp_path_factory.getbasetemp() / name, [["text", "other"], *rows])
        assert read(path) == [text for text, _ in rows]


@pytest.mark.parametrize(
    "texts",
    [
        ['"Hello"', '"Hello, you"'],
        ['"Unclosed', "plain"],
        ['"Opens', 'and closes"', 'a 5" disk'],
        ['"Hi," she said', '"Say ""hi"""'],
    ],
)
def test_bare_quotes_in_plain_tsv_are_text(tmp_path, texts):
    (tmp_path / "a.tsv").write_text("text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts))
    assert read(tmp_path / "a.tsv") == texts


def test_lines_that_may_be_one_row_or_two_need_quoted(tmp_path):
    (path := tmp_path / "a.tsv").write_text('text\nplain\n"Opens\nand closes"\n')
    with pytest.raises(DataError, match=r"a\.tsv:3: a quote opens here and closes on line 4.*`quoted: true`"):
        read(path)
    assert read(path, quoted=True) == ["plain", "Opens\nand closes"]
    assert read(path, quoted=False) == ["plain", '"Opens', 'and closes"']


@pytest.mark.parametrize(
    "text", ['id, text\n1, a\n2, "b, c"\n', '"id", "text"\n1, a\n2,"b, c"\n', 'id,text\n1, a\n2, "b, c"\n']
)
def test_spaces_typed_after_commas_are_not_text(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert read(tmp_path / "a.csv") == ["a", "b, c"]


def test_nan_is_a_missing_cell(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": NaN}\n{"text": null}\n{"text": "nan"}\n')
    pyarrow.parquet.write_table(pyarrow.table({"text": [math.nan, None]}), tmp_path / "a.parquet")
    assert (read(tmp_path / "a.jsonl"), read(tmp_path / "a.parquet")) == ([None, None, "nan"], [None, None])


def test_half_an_emoji_is_refused_only_where_it_is_read(tmp_path):
    rows = [{"text": "😀 \\ud83d", "cut": "a"}, {"text": "b", "cut": ["\ud83d"]}]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert read(tmp_path / "a.jsonl") == ["😀 \\ud83d", "b"]
    with pytest.raises(DataError, match=re.escape("a.jsonl:2: \\ud83d is half of a character")):
        read(tmp_path / "a.jsonl", ["cut"])


def test_no_null_list_or_map_is_scored_as_python_spells_it(project):
    project.write(
        "code.py",
        """
        def echo(text): return text
        def lose(text): return ["a", float("nan")]
        def rows(): yield {"inputs": {"text": ["a", "nan"]}, "labels": ["a", float("nan")]}
    """,
    )
    labels = [None, math.nan, ["a", None], ["a", math.nan], [["a"]], [{"text": "a"}], {"text": "a"}]
    cases = [
        {"name": "output", "model": "code.py:lose", "inputs": {"text": ["a"]}, "labels": ["a", "nan"]},
        {"name": "source", "dataset": {"format": "python", "source": "code.py:rows"}},
    ]
    for i, label in enumerate(labels):
        project.write(f"{i}.jsonl", json.dumps({"text": str(label), "label": label}))
        dataset = {"format": "text", "file": f"{i}.jsonl", "column": "text", "label": "label"}
        cases.append({"name": f"row{i}", "dataset": dataset})
    for i, gap in enumerate([None, math.nan]):
        project.write(f"{i}.json", json.dumps(["a", gap]))
        cases.append({"name": f"labels{i}", "inputs": {"text": ["a", str(gap)]}, "labels": f"{i}.json"})
        cases.append({"name": f"inputs{i}", "inputs": f"{i}.json", "labels": ["a", str(gap)]})
    run = project.run({"defaults": {"model": "code.py:echo", "compare": {"mode": "rouge", "min": 0.1}}, "cases": cases})
    assert not {"passed", "failed"} & set(run.ends.values()), run.ends
    assert all(f"{i}.jsonl:1: the label" in run[f"row{i}"]["message"] for i in range(len(labels)))


def test_names_match_however_their_accents_are_composed(project):
    whole, split = "caf\u00e9", "cafe\u0301"
    project.write("a.csv", f"{split},label\n{whole},{split}\n{split},{whole}\nthe,the\n")
    project.write("code.py", f"def echo({whole}): return {whole}\ndef two({whole}, y): return {{{split!r}: y, 'y': y}}")
    (project / "dump").mkdir()
    for name in (split, "y"):
        np.save(project / f"dump/{name}.npy", [1, 2])
    table = {"format": "text", "file": "a.csv", "column": whole, "label": "label"}
    scored = {"model": "code.py:echo", "compare": {"mode": "accuracy", "min": 1}}
    run = project.run(
        [
            {"name": "names", **scored, "dataset": table},
            {"name": "classes", **scored, "dataset": {**table, "classes": ["the", split]}},
            {"name": "files", "model": "code.py:two", "inputs": "dump", "expected": "dump"},
            {"name": "renamed", "actual": "dump", "rename": {split: "z"}, "expected": {"z": [1, 2], "y": [1, 2]}},
            {"name": "unchecked", "actual": {"y": [1, 2]}, "expected": "dump", "unchecked": [split]},
        ]
    )
    assert set(run.ends.values()) == {"passed"}, run.stderr
