"""Find which of many globs match a name, without trying each."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from orchestrator.common.accents import compose
from orchestrator.common.wording import matches_glob


class Globs:
    """This is an index of globs, in which None matches any name."""

    def __init__(self, globs: Iterable[str | None]) -> None:
        self._globs = ["*" if glob is None else compose(glob) for glob in globs]
        self._exact: dict[str, list[int]] = defaultdict(list)
        pieces: dict[int, list[str]] = {}
        for position, glob in enumerate(self._globs):
            if "*" in glob or "?" in glob:
                pieces[position] = re.split(r"[*?]", glob)
            else:
                self._exact[glob].append(position)
        # A name can match a glob only if it holds every piece between the wildcards, so the rarest stands for it.
        uses = Counter(piece for each in pieces.values() for piece in each)
        self._by_piece: dict[str, list[int]] = defaultdict(list)
        for position, each in pieces.items():
            self._by_piece[min(each, key=lambda piece: (not piece, uses[piece], -len(piece)))].append(position)
        self._lengths = set(map(len, self._by_piece))
        self._found: dict[str, list[int]] = {}

    def match(self, *names: str) -> list[int]:
        """Return the positions of the globs that match any of the names, in order."""
        return sorted({position for name in names for position in self._match(compose(name))})

    def _match(self, name: str) -> list[int]:
        if name not in self._found:
            pieces = {name[at : at + length] for length in self._lengths for at in range(len(name) - length + 1)}
            likely = (position for piece in pieces for position in self._by_piece.get(piece, ()))
            matches = [at for at in likely if self._globs[at] == "*" or matches_glob(name, self._globs[at])]
            self._found[name] = matches + self._exact.get(name, [])
        return self._found[name]
