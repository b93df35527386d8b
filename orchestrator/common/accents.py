"""Match names whichever way their accents are composed: é is one character, or an e and a mark as macOS writes it."""

import unicodedata
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def compose(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def respell(named: dict[str, T], spellings: Iterable[str]) -> dict[str, T]:
    """Give each key the one of these spellings that reads the same, unless another key has it."""
    if all(map(str.isascii, named)):
        return named
    spellings = set(spellings)
    free = {compose(name): name for name in spellings.difference(named)}
    return {name if name in spellings else free.pop(compose(name), name): item for name, item in named.items()}
