"""Turn a dataset's token ids back into text, and the names of tokens into ids."""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.common.errors import DataError
from orchestrator.specs.paths import locate_beside
from orchestrator.tensors.files.text_files import read_lines

_CONFIG = "tokenizer_config.json"


def locate_config(tokenizer: str) -> str:
    return locate_beside(tokenizer, _CONFIG)


@dataclass
class Vocabulary:
    tokenizer: Any
    file: str  # As the suite names it.

    @functools.cached_property
    def size(self) -> int:
        """Count the tokens without added ones, which a tokenizer may have for its model's larger relatives."""
        return int(self.tokenizer.get_vocab_size(with_added_tokens=False))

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

    def read_end_token(self, fetch: Callable[[str], Path | None]) -> str | None:
        if (path := fetch(locate_config(self.file))) is None:
            return None
        try:
            token = json.loads("".join(read_lines(path))).get("eos_token")
            token = token["content"] if isinstance(token, dict) else token
        except (json.JSONDecodeError, AttributeError, KeyError) as error:
            raise DataError(f"{path} is not a tokenizer's configuration ({error}); mend it, or state `stop`") from None
        return None if token is None else str(token)
