"""A vocabulary is a dataset's tokenizer with its checkpoint's settings. It knows which tokens start and end a text."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.common.errors import DataError
from orchestrator.datasets.tokens.spelling import Spelling
from orchestrator.model_files.checkpoint import Checkpoint

SETTINGS = "tokenizer_config.json"
_NO_TOKEN = 2**32 - 1


@dataclass
class Vocabulary:
    tokenizer: Any  # It neither pads nor cuts.
    checkpoint: Checkpoint
    settings: Mapping[str, Any]
    saved_padding: Mapping[str, Any]  # How the tokenizer would have padded.

    @functools.cached_property
    def size(self) -> int:
        """Count the tokens without added ones, which a tokenizer may have for its model's larger relatives."""
        return int(self.tokenizer.get_vocab_size(with_added_tokens=False))

    @property
    def cuts_on_left(self) -> bool:
        return self.settings.get("truncation_side") == "left"

    @functools.cached_property
    def _markup(self) -> tuple[str, ...]:
        return tuple(each.content for each in self.tokenizer.get_added_tokens_decoder().values() if each.special)

    def find_leading_markup(self, text: str) -> str | None:
        """Return the special token that a text starts with."""
        return next(filter(text.startswith, self._markup)) if text.startswith(self._markup) else None

    @functools.cached_property
    def word_prefix(self) -> str:
        """A word that comes alone needs this before it, to get the tokens that it has within a text."""
        encode = functools.partial(self.tokenizer.encode, add_special_tokens=False)
        first, within = encode("of").ids, encode("of the").ids
        is_alike = {x: encode([f"{x}the"], is_pretokenized=True).ids == within[len(first) :] for x in ("", " ")}
        return " " if is_alike[" "] and not is_alike[""] else ""

    @functools.cached_property
    def spelling(self) -> Spelling:
        return Spelling(self.tokenizer)

    def text(self, ids: Sequence[int]) -> str:
        """Show an id that the tokenizer lacks, which would vanish and so make a wrong answer read as a right one."""
        unknown = "".join(f"<id {each}>" for each in ids if self.tokenizer.id_to_token(each) is None)
        return str(self.tokenizer.decode(list(ids), skip_special_tokens=False)) + unknown

    def find_id(self, token: str) -> int | None:
        """Find a token by its name in the vocabulary, such as Ċ, or by its text, a line end."""
        if (found := self.tokenizer.token_to_id(token)) is not None:
            return int(found)
        ids = self.tokenizer.encode(token, add_special_tokens=False).ids
        return int(ids[0]) if len(ids) == 1 and self.text(ids) == token else None

    @staticmethod
    def find_wrapping(tokenizer: Any) -> tuple[list[int], list[int]]:
        """Return the ids that a tokenizer puts before a text, and those that it puts after."""
        text = tokenizer.encode("", add_special_tokens=False)
        text.pad(1, pad_id=_NO_TOKEN)
        ids = tokenizer.post_process(text).ids
        return ids[: ids.index(_NO_TOKEN)], ids[ids.index(_NO_TOKEN) + 1 :]

    @functools.cached_property
    def added_first(self) -> list[int]:
        """The tokenizer puts these before each text. It is BOS, or nothing."""
        return self.find_wrapping(self.tokenizer)[0][:1]

    @functools.cached_property
    def _bos(self) -> int | None:
        token = read_token(self.settings, "bos_token")
        return next(iter(self.added_first), self.tokenizer.token_to_id(token) if token else None)

    def count_spare_first(self, ids: Sequence[int]) -> int:
        """Count the BOS tokens that a text begins with, beyond one."""
        return max(next((i for i, each in enumerate(ids) if each != self._bos), len(ids)) - 1, 0)

    @functools.cached_property
    def end_ids(self) -> frozenset[int]:
        """The checkpoint's own settings end an answer at each of these tokens."""
        return frozenset(self._read_end_ids())

    def _read_end_ids(self) -> set[int]:
        found, read = set(), self.checkpoint.read_settings
        if (token := read_token(self.settings, "eos_token")) is not None:
            if (number := self.find_id(token)) is None:
                where = self.checkpoint.locate(SETTINGS)
                raise DataError(f"{where}: the `eos_token` {token!r} is not one token of the tokenizer; state `stop`")
            found.add(number)
        for file, *keys in (["generation_config.json"], ["genai_config.json", "model"], ["config.json"]):
            settings = functools.reduce(lambda part, key: dict(part.get(key) or {}), keys, read(file))
            if (stated := settings.get("eos_token_id")) is not None:
                ids = stated if isinstance(stated, list) else [stated]
                if any(type(each) is not int for each in ids):
                    raise DataError(f"{self.checkpoint.locate(file)}: `eos_token_id` must be ids; or state `stop`")
                return found | {x for x in ids if 0 <= x < _NO_TOKEN and self.tokenizer.id_to_token(x) is not None}
        return found


def read_token(settings: Mapping[str, Any], key: str) -> str | None:
    """Return a token's text, which settings hold as it is or among its flags."""
    stated = settings.get(key)
    token = stated.get("content") if isinstance(stated, dict) else stated
    return token if isinstance(token, str) and token else None
