"""Read `qrels`: BEIR's table with a header, or TREC's four columns without one."""

import itertools
import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from orchestrator.common.errors import DataError
from orchestrator.common.wording import plural
from orchestrator.datasets.retrieval.collection import Collection
from orchestrator.datasets.table_files import LINES_ABOVE_THE_HEADER, TableRow, naming_row, read_id, read_table_rows
from orchestrator.tensors.files.text_files import read_encoded_lines
from orchestrator.tensors.labels import parse_number

_COLUMNS = "query-id", "corpus-id", "score"
_HEADER = re.compile(r'(^|[\s,;|"])(query|corpus).id([\s,;|"]|$)', re.IGNORECASE)
Grades = dict[int, float]  # By the document's number.


def read_judgements(rows: Iterable[TableRow], queries: Container[str], corpus: Collection) -> dict[str, Grades]:
    """Return the grades by query. A judgement that went unused would change the figures, so each must fit."""
    judged: dict[str, Grades] = {}
    for where, (query, document, grade) in rows:
        query, document = read_id(query, f"{where}: the query's id"), read_id(document, f"{where}: the document's id")
        if query not in queries:
            raise DataError(f"{where}: `queries` has no id {query!r}; take the judgement out, or add the query")
        if (number := corpus.find(document)) is None:
            raise DataError(f"{where}: `corpus` has no id {document!r}; take the judgement out, or add the document")
        if number in (grades := judged.setdefault(query, {})):
            raise DataError(f"{where}: the document {document!r} is judged a second time for the query {query!r}")
        with naming_row(where):
            grades[number] = parse_number(grade, "the grade")
    return judged


def read_judgement_rows(path: Path, encoding: str, quoted: bool | None) -> Iterator[TableRow]:
    start = itertools.islice(read_encoded_lines(path, encoding), LINES_ABOVE_THE_HEADER)
    if path.suffix.lower() == ".parquet" or any(map(_HEADER.search, start)):
        yield from read_table_rows(path, _COLUMNS, encoding, quoted=quoted)
        return
    for number, line in enumerate(read_encoded_lines(path, encoding), 1):
        if len(cells := line.split()) == 4:
            yield f"{path}:{number}", [cells[0], *cells[2:]]
        elif cells:
            wanted = f"TREC's four, `QUERY 0 DOCUMENT GRADE`, or BEIR's header, `{' '.join(_COLUMNS)}`"
            raise DataError(f"{path}:{number} has {plural(len(cells), 'column')}, and `qrels` needs {wanted}")
