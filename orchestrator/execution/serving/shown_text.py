"""A server's text may not show all of its tokens' bytes. This says where in the text a token can lead."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.datasets.tokens.spelling import BROKEN, Spelling

_BROKEN_RUN = re.compile(b"(?:%s)+" % BROKEN.encode())


class Place(NamedTuple):
    at: int = 0  # So many of the text's bytes are spelt.
    unseen: bytes = b""  # The tokens go on with these, which the text doesn't show as they are.


Places = frozenset[Place]  # The same tokens may have led to any of these.
START: Places = frozenset({Place()})


class ShownText:
    """A chat's answer may be trimmed. Bytes that make no character show as U+FFFD, or at the end as nothing."""

    def __init__(self, text: bytes, spelling: Spelling, *, is_chat: bool) -> None:
        self._text, self._spelling, self._is_chat = text, spelling, is_chat

    def is_spelt(self, places: Places) -> bool:
        return max(places).at == len(self._text)

    def read_rest(self, places: Places) -> str:
        return _read(self._text[max(places).at :])

    def list_fitting_tokens(self, places: Places) -> Iterator[int]:
        """Yield those whose bytes the text shows next."""
        for at in sorted({place.at for place in places}):
            yield from self._spelling.list_starts(self._text, at)
            yield from () if at else self._spelling.list_starts(b" " + self._text, 0)

    def advance(self, places: Places, piece: bytes, *, is_first: bool) -> Places:
        """Return where a token of these bytes may lead, which is nowhere if it doesn't fit."""
        may_drop_a_space = is_first and self._spelling.drops_first_space
        for i in range(len(piece)):
            byte = piece[i : i + 1]
            dropped = places if may_drop_a_space and not i and byte == b" " else ()
            places = frozenset({*dropped, *(new for old in places for new in self._step(old, byte, len(piece) == 1))})
        return places if piece else frozenset()

    def _step(self, place: Place, byte: bytes, is_a_whole_token: bool) -> Iterator[Place]:
        text, at, unseen = self._text, place.at, place.unseen + byte
        shown = _read(unseen)
        if text.startswith(unseen, at) and not place.unseen:
            yield Place(at + 1)
        if at == len(text):
            yield from () if (shown.strip() if self._is_chat else shown) else [Place(at, unseen)]
        elif self._is_chat and not at and not shown.strip():  # A space may take several bytes.
            yield Place(0, b"" if shown.encode() == unseen else unseen)
        run = _BROKEN_RUN.match(text, at)
        if run and (not shown or (is_a_whole_token and self._spelling.breaks_whole_runs)):
            yield Place(at, unseen)
            if shown.encode() != unseen:
                yield Place(run.end(), unseen if run.end() == len(text) else b"")


def _read(content: bytes) -> str:
    """Return the whole characters among these bytes."""
    return content.decode(errors="ignore")
