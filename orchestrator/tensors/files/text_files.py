"""Read the lines of a user's text file, and the labels and JSON objects on them."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.common.errors import DataError
from orchestrator.specs.paths import require_file

# An escaped backslash and a whole pair of surrogates are matched only to get past them.
_ESCAPES = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(?P<half>\\ud[89a-f]..)", re.IGNORECASE)
_LINE_END = re.compile(r"\r\n?|\n")
_PACKED = ".gz", ".bz2", ".xz", ".zst", ".zip"


def read_lines(path: Path, encoding: str = "utf-8-sig", advice: str = "save it as UTF-8") -> Iterator[str]:
    """Yield the lines with their ends, as `csv` wants them."""
    require_file(path)
    count = 0
    try:
        with path.open(encoding=encoding, newline="") as file:
            for line in file:
                yield line
                count += 1
    except UnicodeError as error:
        where = f"{path}:{count + _count_lines_ahead(error) + 1}"
        raise _explain_undecodable(path, where, encoding, advice) from None


def read_encoded_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield the lines of a file whose `encoding` a suite can state."""
    return read_lines(
        path, "utf-8-sig" if encoding == "utf-8" else encoding, "save it as UTF-8, or name its `encoding`"
    )


def read_pieces(path: Path, characters: int) -> Iterator[str]:
    """Yield the text in pieces, with every line end as a line feed."""
    require_file(path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            while piece := file.read(characters):
                if "\0" in piece:
                    raise DataError(f"{path} holds zero bytes, so it is not plain text; save it as UTF-8")
                yield piece
    except UnicodeError:
        raise _explain_undecodable(path, str(path), "utf-8", "save it as UTF-8") from None


def _count_lines_ahead(error: UnicodeError) -> int:
    """A file is decoded a block at a time, so whole lines may lie between the last one read and the bad byte."""
    if not isinstance(error, UnicodeDecodeError):
        return 0
    return len(_LINE_END.findall(error.object[: error.start].decode(error.encoding, "ignore")))


def _explain_undecodable(path: Path, where: str, encoding: str, advice: str) -> DataError:
    if path.suffix.lower() in _PACKED:
        return DataError(f"{path} is compressed; unpack it first")
    return DataError(f"{where} is not {encoding.removesuffix('-sig').upper()} text; {advice}")


def read_numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines that aren't blank, stripped and with their numbers."""
    return ((number, line.strip()) for number, line in enumerate(read_lines(path), 1) if line.strip())


def require_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key, of which `json` would keep only the last value. This is an `object_pairs_hook`."""
    entry = dict(pairs)
    if len(entry) < len(pairs):
        [(key, count)] = Counter(key for key, _ in pairs).most_common(1)
        raise DataError(f"the key {key!r} stands {count} times in one object")
    return entry


def require_whole_characters(json_text: str, where: Path | str) -> None:
    """Refuse a lone surrogate, which no tokenizer or file can take. `where` is a whole file, or one line of it."""
    if found := next((each for each in _ESCAPES.finditer(json_text) if each["half"]), None):
        line = json_text.count("\n", 0, found.start()) + 1
        place = f"{where}:{line}" if isinstance(where, Path) else where
        raise DataError(f"{place}: {found[0]} is half of a character, as when a text is cut inside an emoji; remove it")


def read_json_text(path: Path) -> str:
    text = "".join(read_lines(path))
    require_whole_characters(text, path)
    return text


def parse_class_index(text: str) -> int | None:
    """Parse a whole number as spreadsheets and numpy write one: 3, 3.0, 3,0 or 3.0e+00."""
    if not re.fullmatch(r"[-+]?\d{1,15}(,0{1,2}|(\.\d*)?([eE]\+?0?\d)?)", text):
        return None
    value = float(text.replace(",", "."))
    return int(value) if value.is_integer() and abs(value) < 2**53 else None
