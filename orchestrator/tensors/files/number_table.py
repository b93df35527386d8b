"""Read a table of numbers as people and spreadsheets save it: CSV, TSV or columns of text."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.wording import plural, shorten
from orchestrator.tensors.files.text_files import read_lines

_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|[-+]?(nan(\(\w*\))?|inf|infinity)", re.IGNORECASE)
_STARTS_LIKE_A_NUMBER = re.compile(r"[-+−(]?[.,]?\d[^\s]*")
_MISSING = re.compile(r"n/?a|null|none|#.*[!?A]|[-?]+", re.IGNORECASE)
_MAY_BE_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}\{mark}\d{{3}}") for mark in ".,"}
_GROUPED = re.compile(r"\d[.,]\d{3}[.,]\d|\d[\s'\u2019]\d{3}\b")
_CELLS_AT_ONCE = 1 << 16
_PROBED_LINES = 200

Row = tuple[int, list[str]]


class Table(NamedTuple):
    values: Array  # A matrix of int64, uint64 or float64.
    titles: list[str]  # The lines above it, unless a header shows where it starts.


def read_table(path: Path, decimal: str | None = None) -> Table:
    probed = [line for _, line in itertools.islice(_read_filled_lines(path), _PROBED_LINES)]
    if not probed:
        raise DataError(f"{path} holds no numbers")
    separator = _detect_separator(probed, decimal)
    may_hold_commas = separator != "," or any('"' in line for line in probed)
    mark = decimal or (_detect_decimal_mark(path, separator) if may_hold_commas else ".")
    rows = _read_rows(path, separator)
    first = next(rows)
    rows, step, parts = itertools.chain([first], rows), -(-_CELLS_AT_ONCE // len(first[1])), []
    while some := list(itertools.islice(rows, step)):
        parts.append(_parse(path, some, mark))
    return Table(np.concatenate(parts), _read_titles(first, path, separator))


def _read_titles(first: Row, path: Path, separator: str | None) -> list[str]:
    above = [line for _, line in itertools.takewhile(lambda each: each[0] < first[0], _read_filled_lines(path))]
    names = [cell for cell in _split(above[-1], separator) if cell] if above else []
    if len(names) == len(first[1]) and not names[0].endswith(":"):  # A header has a name for each column.
        return []
    return [shorten(line.strip(), 80) for line in above if not line.startswith("sep=")]


def _read_filled_lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(read_lines(path), 1):
        is_comment = line.startswith("#") and not _MISSING.fullmatch(re.split(r"[,;\s]", line.strip())[0])
        is_hole = line.strip() == '""'  # How pandas writes NaN in a lone column.
        if is_hole or (line.strip(' \t\r\n,;|"\x1a') and not is_comment):
            yield number, line.rstrip("\r\n")


def _detect_separator(lines: list[str], decimal: str | None) -> str | None:
    """Judge by a late line with digits, which is past any title. None stands for runs of spaces."""
    lines = [line for line in lines if re.search(r"\d", line)] or lines
    unquoted = re.sub(r'"[^"]*"', "0", lines[-1]).strip(" ")
    for separator in (";", "\t", "|"):
        if separator in unquoted:
            return separator
    # In "1,5 2,5" the commas are decimal marks; in "1, 5" and "1,5" they separate.
    decimal_commas = decimal == "," or re.search(r"\d,\d+ +[-+]?\d", unquoted)
    return "," if '"' in lines[-1] or ("," in unquoted and not decimal_commas) else None


def _split(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return [cell.strip('"') for cell in line.split()]
    if '"' in line:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    return [cell.strip() for cell in line.split(separator)]


def _measure_width(cells: list[str]) -> int:
    """Count the cells, without the empty ones with which spreadsheets pad a row."""
    width = len(cells)
    while width and not cells[width - 1]:
        width -= 1
    return width


def _read_rows(path: Path, separator: str | None) -> Iterator[Row]:
    rows = ((number, _split(line, separator)) for number, line in _read_filled_lines(path))
    above: list[Row] = []
    for first in rows:
        if all(_NUMBER.fullmatch(cell) for cell in first[1] if cell) and not _is_pandas_header(first[1]):
            break
        above.append((first[0], first[1][: _measure_width(first[1])]))
    else:
        cell = next((cell for cell in above[-1][1] if not _NUMBER.fullmatch(cell)), "")
        raise DataError(f"{path} has no row of numbers; line {above[-1][0]} holds {shorten(cell, 40)!r}")
    header = above[-1][1] if above else []
    width = max(_measure_width(first[1]), len(header) if len(header) <= len(first[1]) else 0, 1)
    for row in above:
        if _is_damaged_data(row[1], width, separator):
            _parse(path, [row], ".")
    # pandas writes its row numbers under an empty heading; a sheet may have an empty first column.
    skip = int(len(header) == width > 1 and not header[0] and first[1][0] in ("", "0"))
    for number, cells in itertools.chain([first], rows):
        if len(cells) < width or _measure_width(cells) > width:
            count = plural(_measure_width(cells), "value")
            raise DataError(f"{path}:{number} has {count}, and line {first[0]} has {width:,}")
        yield number, cells[skip:width]


def _is_damaged_data(cells: list[str], width: int, separator: str | None) -> bool:
    """Tell whether a line above the numbers is a damaged row of them, and so no header or title."""
    numeric = [bool(_STARTS_LIKE_A_NUMBER.fullmatch(x) or _NUMBER.fullmatch(x) or _MISSING.fullmatch(x)) for x in cells]
    if len(cells) == width + 1 and all(numeric[1:]):  # As in `output: 9 9 9`, but not `Run 3`.
        return width > 1 or cells[0].endswith((":", "="))
    if len(cells) != width or _is_pandas_header(cells):
        return False
    return any(numeric) and (separator is not None or numeric[0] or sum(numeric) > 1)


def _is_pandas_header(cells: list[str]) -> bool:
    """Tell whether the cells only number the columns, as pandas does for a bare matrix."""
    return cells == ["", *map(str, range(len(cells) - 1))]


def _detect_decimal_mark(path: Path, separator: str | None) -> str:
    """Choose the comma if one stands where it can't be grouping thousands, and otherwise the point."""
    doubtful: tuple[int, str] | None = None
    for number, cells in _read_rows(path, separator):
        for cell in cells:
            if "," in cell:
                if not _MAY_BE_GROUPED[","].fullmatch(cell):
                    return ","
                doubtful = doubtful or (number, cell)
    if doubtful and separator != ";":
        raise DataError(
            f"{path}:{doubtful[0]}: the comma in {doubtful[1]!r} may be a decimal mark or group thousands; "
            'say `decimal: ","` beside `file`, or save the table without grouping'
        )
    return "," if doubtful else "."


def _parse(path: Path, rows: list[Row], mark: str) -> Array:
    cells = [cell for _, row in rows for cell in row]
    joined = "\n".join(cells).replace("−", "-")
    if "(" in joined:  # C libraries print NaN as -nan(ind).
        joined = re.sub(r"(?i)(?<=nan)\(\w*\)", "", joined)
    if "_" not in joined and not (mark == "," and "." in joined):
        plain = joined.replace(mark, ".").split("\n")
        for parse, dtype in ((int, np.int64), (int, np.uint64), (float, np.float64)):
            try:
                return np.array(list(map(parse, plain)), dtype).reshape(len(rows), -1)
            except (ValueError, OverflowError):
                continue
    problems = [  # Grouping comes first: it misleads the guess of a mark, and makes good cells look wrong.
        (not _GROUPED.search(cell), number, column, problem)
        for number, row in rows
        for column, cell in enumerate(row, 1)
        if (problem := _diagnose_cell(cell, mark))
    ]
    if not problems:
        raise DataError(f"{path} can't be read as numbers")
    raise DataError("{}:{}, column {}: {}".format(path, *min(problems)[1:]))


def _diagnose_cell(cell: str, mark: str) -> str | None:
    if not cell:
        return "the cell is empty"
    if _GROUPED.search(cell):
        return f"{shorten(cell, 40)!r} has its thousands grouped; save the table with no grouping"
    if not _NUMBER.fullmatch(cell):
        return f"{shorten(cell, 40)!r} is not a number"
    if cell.count(mark) > 1 or ("," if mark == "." else ".") in cell:
        return f"{cell!r} doesn't go with {mark!r} as the decimal mark; save the table with one mark and no grouping"
    return None
