"""Mark the words in which a text differs from another. What would be invisible is spelt out."""

import difflib
import re
import unicodedata

from markupsafe import Markup

from orchestrator.common.wording import to_printable

# A word, a comma, a character of a script without spaces, or any white space but a lone space between words.
_UNIT = re.compile(r"[,\u2e80-\u9fff]|[^,\s\u2e80-\u9fff]+|(?!(?<=\S) \S)\s+")
_BARE_WORD = re.compile(r"[\u3040-\u9fff]|(?=\w)[^-\s\u2010-\u2015\u3000-\u9fff]+")
_SIGNS = {"\n": "↵", "\t": "⇥"}


def mark_differences(text: str, other: str, is_normalised: bool = False) -> Markup:
    pattern, fold = (_BARE_WORD, _fold) if is_normalised else (_UNIT, str)
    units, others = list(pattern.finditer(text)), list(map(fold, pattern.findall(other)))
    matcher = difflib.SequenceMatcher(None, [fold(unit[0]) for unit in units], others, autojunk=False)
    looks_alike = unicodedata.normalize("NFKC", text) == unicodedata.normalize("NFKC", other)
    parts, done = [], 0
    for kind, first, last, _, _ in matcher.get_opcodes():
        if kind != "equal" and first < last:
            start, end = units[first].start(), units[last - 1].end()
            differing = make_visible(text[start:end], only_ascii=looks_alike)
            parts += [_add_signs(text[done:start]), Markup("<mark>{}</mark>").format(differing)]
            done = end
    return Markup().join([*parts, _add_signs(text[done:])])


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
