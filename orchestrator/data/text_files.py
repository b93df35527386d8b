"""Lines of a user's text file, and the labels and JSON objects on them."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.data.paths import require_file
from orchestrator.errors import DataError


def read_lines(path: Path, encoding: str = "utf-8-sig", advice: str = "save it as UTF-8") -> Iterator[str]:
    """With their line ends, as `csv` wants them."""
    require_file(path)
    try:
        with path.open(encoding=encoding, newline="") as file:
            yield from file
    except UnicodeError:
        raise DataError(f"{path} is not {encoding.removesuffix('-sig').upper()} text; {advice}") from None


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Those that aren't blank, stripped."""
    return ((number, line.strip()) for number, line in enumerate(read_lines(path), 1) if line.strip())


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`: left alone, `json` keeps a repeated key's last value and drops the others."""
    entry = dict(pairs)
    if len(entry) < len(pairs):
        [(key, count)] = Counter(key for key, _ in pairs).most_common(1)
        raise DataError(f"the key {key!r} stands {count} times in one object")
    return entry


def class_index(text: str) -> int | None:
    """A whole number as spreadsheets and numpy write one: 3, 3.0, 3,0 or 3.0e+00."""
    if not re.fullmatch(r"[-+]?\d{1,15}(,0{1,2}|(\.\d*)?([eE]\+?0?\d)?)", text):
        return None
    value = float(text.replace(",", "."))
    return int(value) if value.is_integer() and abs(value) < 2**53 else None
