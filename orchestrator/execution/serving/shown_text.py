"""A server's text may not show all of its tokens' bytes. This says where in the text a token can lead."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.datasets.text.spelling import BROKEN, Spelling

_BROKEN_RUN = re.compile(b"(?:%s)+" % BROKEN.encode())


class Place(NamedTuple):
    at: int = 0  # So many of the text's bytes are spelt.
    unseen: bytes = b""  # The tokens go on with these, which the text doesn't show as they are.


class ShownText:
    """A chat's answer may be trimmed. Bytes that make no character show as U+FFFD, or at the end as nothing."""

    def __init__(self, text: bytes, spelling: Spelling, *, is_chat: bool) -> None:
        self._text, self._spelling, self._is_chat = text, spelling, is_chat

    def is_spelt(self, place: Place) -> bool:
        return place.at == len(self._text)

    def read_rest(self, place: Place) -> str:
        return self._text[place.at :].decode(errors="ignore")

    def list_fitting_tokens(self, place: Place) -> Iterator[int]:
        """Yield those whose bytes the text shows next."""
        yield from self._spelling.list_starts(self._text, place.at)
        if not place.at:
            yield from self._spelling.list_starts(b" " + self._text, 0)

    def advance(self, place: Place, piece: bytes, *, is_first: bool) -> set[Place]:
        """Return each place to which a token of these bytes may lead."""
        if not piece:
            return set()
        places = set(self._match(place, piece))
        if is_first and self._spelling.drops_first_space:
            places.update(self._match(place, piece.removeprefix(b" ")))
        if self._is_chat and not place.at and self._text:
            start = (place.unseen + piece).decode(errors="surrogateescape").lstrip().encode(errors="surrogateescape")
            places.update(self._match(Place(), start))
            places.update([Place(0, start)] if not _read(start) else [])  # It may yet turn out to be a space.
        return places

    def _match(self, place: Place, piece: bytes) -> Iterator[Place]:
        text, (at, unseen) = self._text, place
        if not unseen and text.startswith(piece, at):
            yield Place(at + len(piece))
            return
        run = _BROKEN_RUN.search(text, at)
        rest = text[at : run.start() if run else None]
        if not piece.startswith(rest) or (unseen and rest):
            return
        unseen += piece[len(rest) :]
        shown = _read(unseen)
        if run is None:
            if not (shown.strip() if self._is_chat else shown):
                yield Place(len(text), unseen)
        elif not shown or (self._spelling.breaks_whole_runs and len(piece) == 1 and not shown.isascii()):
            yield Place(run.start(), unseen)
            if shown.encode() != unseen:
                yield Place(run.end(), unseen if run.end() == len(text) else b"")


def _read(content: bytes) -> str:
    """Return the whole characters among these bytes."""
    return content.decode(errors="ignore")
