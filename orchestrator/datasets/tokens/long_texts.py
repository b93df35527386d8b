"""Encoding a text takes over a hundred times its size, so of a long one only the part that is kept is encoded."""

from collections.abc import Sequence
from typing import Any

from orchestrator.common.errors import DataError
from orchestrator.common.wording import shorten

MOST_CHARACTERS = 5_000_000
CONTEXT = 1_000  # A token depends on its neighbours, but on none that lies so many characters away.
_CHARACTERS_IN_A_TOKEN = 8  # Most have fewer.


def require_within_limit(text: str) -> None:
    if len(text) > MOST_CHARACTERS:
        raise DataError(
            f"the text {shorten(text, 40)!r} has {len(text):,} characters, and at most {MOST_CHARACTERS:,} are "
            "encoded at once; split it"
        )


def encode_within_limit(tokenizer: Any, *texts: str, add_special_tokens: bool = True) -> Any:
    require_within_limit(max(texts, key=len))
    return tokenizer.encode(*texts, add_special_tokens=add_special_tokens)


def keep_enough(tokenizer: Any, text: str, tokens: int, *, cuts_on_left: bool) -> str:
    """Return a part of the text that starts, or ends, with more than so many of its tokens, or else all of it."""
    length = _CHARACTERS_IN_A_TOKEN * tokens + 2 * CONTEXT
    while length < min(len(text) // 2, MOST_CHARACTERS):
        part = text[-length:] if cuts_on_left else text[:length]
        spans = tokenizer.encode(part, add_special_tokens=False).offsets
        if sum(start >= CONTEXT if cuts_on_left else end <= length - CONTEXT for start, end in spans) > tokens:
            return part
        length *= 4
    return text


def cut_the_longer(tokenizer: Any, texts: Sequence[str], tokens: int, *, cuts_on_left: bool) -> list[str]:
    """Cut a lone text, or the longer of a pair. It stays the longer, since truncation gives that one any odd token."""
    kept, at = list(texts), max(range(len(texts)), key=lambda i: len(texts[i]))
    if len(texts) == 2 and len(texts[at]) > 2 * CONTEXT:
        tokens = max(tokens, len(encode_within_limit(tokenizer, texts[1 - at], add_special_tokens=False)))
    kept[at] = keep_enough(tokenizer, texts[at], tokens, cuts_on_left=cuts_on_left)
    return kept
