"""Mark the words in which a text differs from another. What would be invisible is spelt out."""

import functools
import itertools
import re
import unicodedata
from collections import defaultdict

from markupsafe import Markup, escape

from orchestrator.common.wording import to_printable

# A word, a comma, a character of a script without spaces, or any white space but a lone space between words.
_UNIT = re.compile(r"[,\u2e80-\u9fff]|[^,\s\u2e80-\u9fff]+|(?!(?<=\S) \S)\s+")
_BARE_WORD = re.compile(r"[\u3040-\u9fff]|(?=\w)[^-\s\u2010-\u2015\u3000-\u9fff]+")
_SIGN_IN_AN_ORDER = re.compile(" ([>=…]) ")
_SIGNS = {"\n": "↵", "\t": "⇥"}


def mark_differences(text: str, other: str, is_normalised: bool = False) -> Markup:
    pattern, fold = (_BARE_WORD, _fold) if is_normalised else (_UNIT, str)
    units, others = list(pattern.finditer(text)), list(map(fold, pattern.findall(other)))
    is_shared = _mark_shared([fold(unit[0]) for unit in units], others)
    looks_alike = unicodedata.normalize("NFKC", text) == unicodedata.normalize("NFKC", other)
    parts, done = [], 0
    for are_shared, group in itertools.groupby(range(len(units)), is_shared.__getitem__):
        if not are_shared:
            places = list(group)
            start, end = units[places[0]].start(), units[places[-1]].end()
            differing = make_visible(text[start:end], only_ascii=looks_alike)
            parts += [escape(_add_signs(text[done:start])), f"<mark>{escape(differing)}</mark>"]
            done = end
    return Markup("".join([*parts, escape(_add_signs(text[done:]))]))


def mark_places(order: str, other: str) -> Markup:
    """Mark the places, and the ties, in which one order of classes differs from another."""
    parts, others = _SIGN_IN_AN_ORDER.split(order), _SIGN_IN_AN_ORDER.split(other)
    return Markup(" ").join(
        part if others[i : i + 1] == [part] else Markup("<mark>{}</mark>").format(part) for i, part in enumerate(parts)
    )


def _mark_shared(words: list[str], others: list[str]) -> list[bool]:
    """Tell which words belong to a longest subsequence that both lists have.

    difflib takes cubic time on a text that repeats itself, and rapidfuzz is optional. So this is the usual table,
    with each row in the bits of one integer: a bit is clear where the subsequence grows.
    """
    places = defaultdict[str, int](int)
    for i, word in enumerate(reversed(others)):  # Filled from the end, the table is read from the start.
        places[word] |= 1 << i
    rows = [every := (1 << len(others)) - 1]
    for word in reversed(words):
        matches = rows[-1] & places[word]
        rows.append(((rows[-1] + matches) | (rows[-1] - matches)) & every)
    is_shared, left = [], len(others)
    for word, row in zip(words, reversed(rows), strict=False):
        while left and others[-left] != word and row >> (left - 1) & 1:
            left -= 1
        is_shared.append(left > 0 and others[-left] == word)
        left -= is_shared[-1]
    return is_shared


@functools.lru_cache(maxsize=4096)
def _fold(word: str) -> str:
    return "".join(x for x in unicodedata.normalize("NFC", word.lower()) if unicodedata.category(x)[0] != "P")


def make_visible(text: str, *, only_ascii: bool = False) -> str:
    """Spell out what would be invisible. A lone space between words stays as it is."""
    spelt = (x if _is_visible(x, only_ascii) else x.encode("unicode_escape").decode() for x in _add_signs(text))
    return re.sub(r"(?<!\S) | (?!\S)", "␣", "".join(spelt))


def split_after(token: str, rest: str) -> tuple[str, str]:
    """Split `rest` after this token. Spelt alone, a token may lose its leading space."""
    start = re.match(rf"\s*{re.escape(token.strip())}", rest) if token.strip() else re.match(re.escape(token), rest)
    return (start[0], rest[start.end() :]) if start and start[0] else ("", rest)


def _is_visible(character: str, only_ascii: bool) -> bool:
    return character in _SIGNS.values() or (character.isprintable() and (character.isascii() or not only_ascii))


def _add_signs(text: str) -> str:
    return to_printable(text).translate(str.maketrans(_SIGNS))
