import gzip
import json

import pandas as pd
import pytest

from orchestrator.common.errors import DataError
from orchestrator.datasets.retrieval.queries import RetrievalDataset
from orchestrator.tensors.from_specs import Opener

CORPUS = [{"_id": "1", "title": "Tea", "text": "is hot"}, {"_id": "b", "title": "", "text": "ice"}]
QUERIES = [{"_id": "7", "text": "cold"}, {"_id": "8", "text": "unjudged"}, {"_id": "9", "text": "warm"}]
HEADER = "query-id\tcorpus-id\tscore\n"


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


FILES = {
    "corpus.jsonl": as_lines(CORPUS),
    "queries.jsonl": as_lines(QUERIES),
    "qrels.tsv": HEADER + "9\t1\t2\n7\tb\t1\n7\t1\t0\n",
}
CLEAN = ["Tea is hot", "ice"], ["cold", "warm"], [[[1, 1]], [[0, 2]]]


def read(folder, changed, **keys):
    paths = {}
    for name, content in (FILES | changed).items():
        paths[name.partition(".")[0]] = str(folder / name)
        content = content.to_parquet() if isinstance(content, pd.DataFrame) else content
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    (batch,) = RetrievalDataset(format="retrieval", batch=9, **paths, **keys).batches(Opener())
    (documents,) = batch.samples.search.read_documents()
    return documents.inputs["text"].tolist(), batch.inputs["text"].tolist(), [x.tolist() for x in batch.samples.labels]


@pytest.mark.parametrize(
    "changed",
    [
        {},
        {"qrels.txt": "9 0 1 2\r\n\r\n7\tQ0\tb\t1\n 7  0 1 -1"},
        {"qrels.csv": "\ufeffMy judgements\n\nScore;Query-ID;Corpus-ID\n2,0;9;1\n;;\n1;7;b\n"},
        {
            "qrels.jsonl": as_lines(
                [{"query-id": 9, "corpus-id": 1, "score": 2}, {"query-id": 7.0, "corpus-id": "b", "score": 1}]
            )
        },
        {"qrels.parquet": pd.DataFrame({"query-id": [9, 7], "corpus-id": ["1", "b"], "score": [2, 1]})},
        {"corpus.parquet": pd.DataFrame(CORPUS), "queries.csv": "_id,text\n7,cold\n8,unjudged\n9,warm\n"},
        {
            "corpus.jsonl": as_lines(
                [{"_id": 1, "text": "Tea is hot"}, {"_id": "b", "title": None, "text": "ice", "metadata": {}}]
            )
        },
    ],
)
def test_however_the_files_are_saved(tmp_path, changed):
    assert read(tmp_path, changed) == CLEAN


def test_prefixes_and_a_limit_that_leaves_the_corpus_whole(tmp_path):
    found = read(tmp_path, {}, limit=1, query_prefix="q: ", document_prefix="p: ")
    assert found == (["p: Tea is hot", "p: ice"], ["q: cold"], [[[1, 1]]])


@pytest.mark.parametrize(
    "name, more, words",
    [
        ("corpus.jsonl", '{"_id": "c", "text": "cut', r"corpus.jsonl:3 is not one JSON object"),
        ("corpus.jsonl", '{"_id": 1, "text": "x"}', r"corpus.jsonl:3: the id '1' is that of .*corpus.jsonl:1 too"),
        ("corpus.jsonl", '{"_id": "c"}', r"corpus.jsonl:3: no column 'text'"),
        ("corpus.jsonl", '{"_id": "c", "text": null}', r"corpus.jsonl:3: the text is missing"),
        ("corpus.jsonl", '{"_id": ["c"], "text": "x"}', r"corpus.jsonl:3: the id is neither text nor a whole number"),
        ("queries.jsonl", '{"_id": "8", "text": "x"}', r"queries.jsonl:4: the id '8' is that of .*queries.jsonl:2 too"),
        ("queries.jsonl", '{"_id": " ", "text": "x"}', r"queries.jsonl:4: the id is missing"),
        ("qrels.tsv", "9\tc\t0", r"qrels.tsv:5: `corpus` has no id 'c'"),
        ("qrels.tsv", "10\tb\t1", r"qrels.tsv:5: `queries` has no id '10'"),
        ("qrels.tsv", "9\t1\t2", r"qrels.tsv:5: the document '1' is judged a second time"),
        ("qrels.tsv", "9\tb\thigh", r"qrels.tsv:5: the grade 'high' is not a finite number"),
        ("qrels.tsv", "9\tb", r"qrels.tsv:5 has 2 cells"),
        ("qrels.txt", "9 0 1 2\n9 b 1", r"qrels.txt:2 has 3 columns, and `qrels` needs TREC's four"),
        ("qrels.txt", "9 0 1 0", r"qrels.txt gives no document a grade above 0"),
        ("corpus.ndjson", "\n", r"corpus.ndjson holds no texts"),
    ],
)
def test_a_mistake_has_its_file_and_line(tmp_path, name, more, words):
    with pytest.raises(DataError, match=words):
        read(tmp_path, {name: FILES.get(name, "") + more})


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("line", [1, 2, 311, 1000])
def test_a_byte_that_is_no_text_has_its_line(tmp_path, line, end):
    rows = [f'{{"_id": {i}, "text": "{"café" if i == line else "tea"}"}}{end}' for i in range(1, 1001)]
    with pytest.raises(DataError, match=f"corpus.jsonl:{line} is not UTF-8 text; save it as UTF-8, or name its"):
        read(tmp_path, {"corpus.jsonl": "".join(rows).encode("latin-1")})


def test_a_compressed_file_is_called_so(tmp_path):
    with pytest.raises(DataError, match=r"corpus\.jsonl\.gz is compressed; unpack it first"):
        read(tmp_path, {"corpus.jsonl.gz": gzip.compress(FILES["corpus.jsonl"].encode())})
