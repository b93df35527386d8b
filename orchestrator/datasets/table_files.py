"""Read the named columns of a CSV, TSV, JSON Lines or Parquet file, a row at a time.

It doesn't use pandas, whose guesses (that `NA` is missing, that a ragged row has an index) would be silent misreads.
"""

import contextlib
import csv
import itertools
import json
import math
import numbers
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from orchestrator.common.accents import compose
from orchestrator.common.errors import DataError
from orchestrator.common.wording import plural, suggest
from orchestrator.datasets.table_dialects import NumberedLines, are_cells_spaced, is_tsv_quoted
from orchestrator.specs.paths import require_file
from orchestrator.tensors.files.tensor_files import explain_read_errors
from orchestrator.tensors.files.text_files import read_encoded_lines, require_unique_keys, require_whole_characters

TableRow = tuple[str, list[Any]]  # Where it stands, and the wanted cells.
JSON_LINES = ".jsonl", ".ndjson", ".json"
LINES_ABOVE_THE_HEADER = 50
_LONGEST_CELL = 2**31 - 1
_PARQUET_ROWS_AT_ONCE = 64  # A cell may hold a whole sound file.
_NOT_QUOTED = "if quotes are part of the text, say `quoted: false`"


def read_table_rows(
    path: Path, columns: Sequence[str], encoding: str, optional: Collection[str] = (), quoted: bool | None = None
) -> Iterator[TableRow]:
    """Yield the rows. A cell is None if it is null or NaN, or if its column is `optional` and absent."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return _read_parquet(path, columns, optional, encoding)
    if suffix in JSON_LINES:
        return read_json_lines(path, columns, optional, encoding)
    return _read_delimited(path, columns, optional, encoding, quoted)


@contextlib.contextmanager
def naming_row(where: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{where}: {error}") from None


def read_texts(cells: Sequence[Any]) -> list[str]:
    if any(cell is None or cell != cell for cell in cells):
        raise DataError("the text is missing")
    if any(isinstance(cell, bool) or not isinstance(cell, str | numbers.Number) for cell in cells):
        raise DataError("a cell is neither text nor a number; see that the dataset names the right column")
    return list(map(str, cells))


def read_id(cell: Any, subject: str) -> str:
    """Read a name that one file may hold as a number, and another as a text."""
    cell = int(cell) if isinstance(cell, float) and cell.is_integer() else cell
    if cell is None or not str(cell).strip():
        raise DataError(f"{subject} is missing")
    if isinstance(cell, bool) or not isinstance(cell, str | int):
        raise DataError(f"{subject} is neither text nor a whole number")
    return compose(str(cell).strip())


def _find_columns(
    names: Sequence[str], columns: Sequence[str], optional: Collection[str], where: str
) -> list[int | None]:
    found: list[int | None] = []
    for column in columns:
        exact = [i for i, name in enumerate(names) if name == column]
        matches = exact or [i for i, name in enumerate(names) if _simplify(name) == _simplify(column)]
        if len(matches) > 1:
            raise DataError(f"{where}: {len(matches)} columns are called {column!r}")
        if not matches and column not in optional:
            raise DataError(f"{where}: no column {column!r}; {suggest(column, names)}")
        found.append(matches[0] if matches else None)
    return found


def _simplify(name: str) -> str:
    return compose(name.strip().strip('"').casefold())


def _split_header(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=separator != "\t"), [])


def _locate_header(path: Path, start: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """Find the line that names most of the wanted columns and then the most columns: titles name neither."""
    separators = "\t,;|" if path.suffix.lower() in (".tsv", ".txt", ".tab") else ",;\t|"
    candidates: list[tuple[int, str, list[str]]] = [
        (number, separator, _split_header(line, separator))
        for number, line in enumerate(start, 1)
        for separator in separators
        if line.strip()
    ]
    if not candidates:
        raise DataError(f"{path} is empty")
    wanted = set(map(_simplify, columns))
    for candidate in sorted(candidates, key=lambda each: (each[0], -len(each[2]))):
        if wanted <= set(map(_simplify, candidate[2])):
            return candidate
    return max(
        candidates[: 4 * len(separators)],
        key=lambda each: (len(wanted & set(map(_simplify, each[2]))), each[0] == candidates[0][0], len(each[2])),
    )


def _read_delimited(
    path: Path, columns: Sequence[str], optional: Collection[str], encoding: str, quoted: bool | None
) -> Iterator[TableRow]:
    csv.field_size_limit(_LONGEST_CELL)
    lines = read_encoded_lines(path, encoding)
    start = list(itertools.islice(lines, LINES_ABOVE_THE_HEADER))
    header_line, separator, header = _locate_header(path, start, [each for each in columns if each not in optional])
    indices = _find_columns(header, columns, optional, f"{path}:{header_line}")
    width = max(i for i, name in enumerate(header) if name.strip()) + 1

    def look_ahead() -> NumberedLines:
        return itertools.islice(enumerate(read_encoded_lines(path, encoding), 1), header_line, None)

    advice = ""
    if quoted is None:
        quoted = separator != "\t" or path.suffix.lower() == ".csv" or start[header_line - 1].startswith('"')
        quoted = quoted or is_tsv_quoted(path, look_ahead(), width)
        advice = "" if quoted else "; if quotes enclose cells, say `quoted: true`"
    is_spaced = separator != "\t" and are_cells_spaced(start[header_line - 1], look_ahead(), separator)
    rest, line = itertools.chain(start[header_line:], lines), header_line + 1
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    rows = csv.reader(rest, delimiter=separator, skipinitialspace=is_spaced, quoting=quoting, strict=True)
    try:
        for cells in rows:
            # Writers save an empty text in a lone column as "", which is no blank line.
            if "".join(cells).strip(" \t\x1a") or (cells == [""] and len(header) == 1):
                if len(cells) < width or "".join(cells[len(header) :]).strip():
                    misfit = f"{path}:{line} has {plural(len(cells), 'cell')}, and the header has {width}"
                    raise DataError(misfit + (advice if '"' in "".join(cells) else ""))
                yield f"{path}:{line}", [None if i is None else cells[i] for i in indices]
            line = header_line + rows.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}:{line}: a quote is unclosed or misplaced ({error}); {_NOT_QUOTED}") from None


def read_json_lines(path: Path, columns: Sequence[str], optional: Collection[str], encoding: str) -> Iterator[TableRow]:
    for number, line in enumerate(read_encoded_lines(path, encoding), 1):
        if not line.strip():
            continue
        where = f"{path}:{number}"
        try:
            record = json.loads(line, object_pairs_hook=require_unique_keys)
        except DataError as error:
            raise DataError(f"{where}: {error}") from None
        except ValueError as error:
            raise DataError(f"{where} is not one JSON object on a line ({error})") from None
        if not isinstance(record, dict):
            raise DataError(f"{where} is not one JSON object on a line")
        values = list(record.values())
        indices = _find_columns(list(record), columns, optional, where)
        cells = [None if i is None else _to_none_if_nan(values[i]) for i in indices]
        if "\\ud" in line or "\\uD" in line:  # A column that nobody reads may hold anything.
            require_whole_characters(json.dumps(cells), where)
        yield where, cells


def _to_none_if_nan(cell: Any) -> Any:
    """pandas marks a missing text with NaN."""
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def _read_parquet(path: Path, columns: Sequence[str], optional: Collection[str], encoding: str) -> Iterator[TableRow]:
    import pyarrow.parquet

    require_file(path)
    with explain_read_errors(path):
        file = pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
        indices = _find_columns(file.schema_arrow.names, columns, optional, str(path))
        names = [None if i is None else file.schema_arrow.names[i] for i in indices]
        batches = file.iter_batches(
            _PARQUET_ROWS_AT_ONCE,
            columns=list(dict.fromkeys(name for name in names if name is not None)),
            use_threads=False,
        )
        for number, row in enumerate(itertools.chain.from_iterable(batch.to_pylist() for batch in batches), 1):
            where = f"{path}, row {number}"
            yield where, [_decode(row.get(name), encoding, where) for name in names]


def _decode(cell: Any, encoding: str, where: str) -> Any:
    """Decode bytes, since some writers store text as a binary column."""
    try:
        return cell.decode(encoding) if isinstance(cell, bytes) else _to_none_if_nan(cell)
    except UnicodeError:
        raise DataError(f"{where}: a binary cell is not text in this `encoding`") from None
