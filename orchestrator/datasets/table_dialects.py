"""Tell from a table's own lines whether its quotes and its spaces belong to the cells."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from orchestrator.common.errors import DataError

NumberedLines = Iterator[tuple[int, str]]


class _QuotedRow(NamedTuple):
    number: int
    lines: list[str]
    is_well_formed: bool  # A program that quotes its cells could have written it.


def is_tsv_quoted(path: Path, rows: NumberedLines, width: int) -> bool:
    """Tell TSV as `csv.writer` saves it from plain TSV, in which a quote is a character like any other.

    Such a writer leaves no quote bare, and quotes only the cells that hold a quote, a tab or a line end.
    """
    is_proven, doubtful = False, None
    for number, lines, is_well_formed in _find_quoted_rows(rows, "\t"):
        if not is_well_formed:
            return False
        cells = next(csv.reader(lines, delimiter="\t"))
        if cells == [""] or any('"' in cell for cell in cells):
            is_proven = True
        elif len(lines) > 1 or len(cells) <= lines[0].count("\t"):
            fit_as_plain = all(line.count("\t") + 1 == width for line in lines if line.strip())
            has_two_line_ends = lines[-1].endswith("\r\n") and not lines[0].endswith("\r\n")
            if has_two_line_ends or not fit_as_plain:
                is_proven = True
            elif len(cells) == width:
                doubtful = doubtful or (number, number + len(lines) - 1)
            else:
                return False
    if doubtful and not is_proven:
        raise DataError(
            f"{path}:{doubtful[0]}: a quote opens here and closes on line {doubtful[1]}, so these lines may be one row "
            "or several; say `quoted: true` if quotes enclose cells, and `quoted: false` if they are part of the text"
        )
    return is_proven


def are_cells_spaced(header: str, rows: NumberedLines, separator: str) -> bool:
    """Tell a table that was typed with a space after each separator from one whose texts begin with spaces."""
    typed = re.compile(rf"{re.escape(separator)} ")
    if typed.search(re.sub(r'"[^"]*"', "name", header).rstrip()):
        return True
    misquoted = (row.lines[0] for row in _find_quoted_rows(rows, separator) if not row.is_well_formed)
    return any(re.search(rf'(^|{re.escape(separator)}) +"', line) for line in misquoted)


def _find_quoted_rows(rows: NumberedLines, separator: str) -> Iterator[_QuotedRow]:
    """Yield each row that holds a quote, with all the lines that it would span if quotes enclosed cells."""
    mark = re.escape(separator)
    cell = rf'(?:"(?:[^"]++|"")*+"|[^"{mark}\r\n]*+)'
    whole = re.compile(rf"{cell}(?:{mark}{cell})*+[\r\n]*")
    for number, line in rows:
        if '"' not in line:
            continue
        lines = [line]
        if line.count('"') % 2 and whole.fullmatch(line + '"'):
            for _, later in rows:
                lines.append(later)
                if later.count('"') % 2:
                    break
        yield _QuotedRow(number, lines, bool(whole.fullmatch("".join(lines))))
