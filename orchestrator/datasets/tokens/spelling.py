"""Says which bytes each token adds to a text, so that a text can be split into tokens in every possible way."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

BROKEN = "\N{REPLACEMENT CHARACTER}"  # What a tokenizer makes of a part of a character.
_ONE_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# Byte-level tokenizers write a visible Latin-1 byte as itself, and the others in turn from U+0100 on.
_VISIBLE = {*range(33, 127), *range(161, 173), *range(174, 256)}
_BYTES = {chr(byte): byte for byte in _VISIBLE} | {
    chr(256 + i): byte for i, byte in enumerate(sorted(set(range(256)) - _VISIBLE))
}


class Spelling:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.special = {token for token, each in tokenizer.get_added_tokens_decoder().items() if each.special}
        # A token is spelt after another one, since a decoder may drop the space that starts a text.
        self._before = tokenizer.encode("a", add_special_tokens=False).ids[-1:]
        self._start = len(self._decode(self._before))
        self.drops_first_space = self._decode(self._before * 2)[self._start :] == f" {self._decode(self._before)}"
        # Such a decoder shows a whole run of single bytes as U+FFFD if one of them is out of place.
        self.breaks_whole_runs = tokenizer.token_to_id("<0xFF>") is not None

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def spell(self, token: int) -> bytes:
        """Return nothing for an id that the tokenizer lacks."""
        return self._to_bytes(token, self._decode([*self._before, token]))

    def spell_all(self, ids: Sequence[int]) -> bytes:
        return b"".join(map(self.spell, ids))

    def _to_bytes(self, token: int, decoded: str) -> bytes:
        text = decoded[self._start :]
        name = self._tokenizer.id_to_token(token) if BROKEN in text else BROKEN
        if byte := _ONE_BYTE.fullmatch(name):
            return bytes.fromhex(byte[1])
        return bytes(map(_BYTES.__getitem__, name)) if _BYTES.keys() >= set(name) else text.encode()

    @functools.cached_property
    def _tokens(self) -> dict[bytes, list[int]]:
        ids, tokens = sorted(self._tokenizer.get_vocab().values()), defaultdict(list)
        decoded = self._tokenizer.decode_batch([[*self._before, token] for token in ids], skip_special_tokens=False)
        for token, text in zip(ids, decoded, strict=True):
            tokens[self._to_bytes(token, text)].append(token)
        return dict(tokens)

    @functools.cached_property
    def _longest(self) -> int:
        return max(map(len, self._tokens))

    def list_starts(self, text: bytes, at: int) -> Iterator[int]:
        """Yield the tokens with which a text could go on from there."""
        for end in range(at + 1, min(at + self._longest, len(text)) + 1):
            yield from self._tokens.get(text[at:end], ())

    def encode_answer(self, text: str) -> list[int]:
        """Encode a text that follows another, so that a space at its start doesn't count twice."""
        is_implied = self.drops_first_space and text.startswith(" ")
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        if is_implied and not self.spells(ids, text):
            ids = self._tokenizer.encode(text[1:], add_special_tokens=False).ids
        return ids

    def spells(self, ids: Sequence[int], text: str) -> bool:
        return self.spell_all(ids) == text.encode()
