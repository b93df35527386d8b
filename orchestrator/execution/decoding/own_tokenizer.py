"""A model's file may bring a tokenizer of its own, as a GGUF does. It is held against the dataset's.

Both sides are fed the dataset's ids, so no logits could show that the model gets other ids where it is deployed.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from orchestrator.common.notices import Code, doubt, warning
from orchestrator.common.wording import listing, shorten
from orchestrator.datasets.text.vocabulary import Vocabulary
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.sides.side import Side

# Pre-tokenizers differ in how they cut these, and a few prompts may hold none of them.
_PROBE = "It's 1234567 or 3.50, I'VE said (twice)...\n\n    if x_1 == f(y):  \n\treturn McCoy's a/b +   2"
_TOKENS_SHOWN = 4
_CONVERT_AGAIN = "convert it again from its checkpoint, or give the dataset the `tokenizer` that it was converted with"


class TokenizerCheck:
    """It says nothing of a model with no tokenizer, and stops at the first text on which the two disagree."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self._tokenizer: Any = None  # This is the dataset's, once it is known that the model has one too.
        self._is_settled = self._has_warned = False
        self._ignored_ends: set[int] | None = None

    def compare_texts(self, batch: SideBatch) -> None:
        if self._is_settled or (vocabulary := batch.form.vocabulary) is None:
            return
        texts = [details["text"] for details in batch.samples.details or () if "text" in details]
        if self._tokenizer is None:
            if self._side.runtime.tokenize("", False) is None:
                self._is_settled = True
                return
            self._tokenizer = vocabulary.tokenizer
            self._compare_added_tokens()
            if vocabulary.text(self._encode(_PROBE)[1]) == _PROBE:  # Otherwise the vocabulary can't spell it.
                texts.append(_PROBE)
        dataset = self._side.job.plan.dataset
        for text in texts:
            if not self._is_settled:
                self._compare_text(_trim_window(text, vocabulary) if dataset and dataset.is_running_text else text)

    def compare_ends(self, stop: Collection[int], last_tokens: Iterable[int]) -> None:
        """Some listed end tokens never come, so one counts if an answer ends at it, or if all are ignored."""
        generate = self._side.job.plan.generate
        if self._tokenizer is None or generate is None or generate.stop is not None:
            return
        if self._ignored_ends is None:
            self._ignored_ends = {token for token in stop if not self._side.runtime.is_end_token(token)}
        ignored = self._ignored_ends
        if missed := sorted(ignored if len(ignored) == len(stop) else ignored.intersection(last_tokens)):
            what = f"the checkpoint ends an answer at {self._spell(missed)}, and the model's own tokenizer doesn't"
            advice = "make that an end token (in a GGUF, `tokenizer.ggml.eos_token_id` or `eot_token_id`)"
            self._side.warn(doubt(f"{what}, so it would talk on where it is deployed; {advice}", Code.OWN_TOKENIZER))

    def _compare_added_tokens(self) -> None:
        own, wanted = self._encode("", add_special_tokens=True)
        if own != wanted:
            where = f"it adds {self._spell(own)} to each text, and the dataset's adds {self._spell(wanted)}"
            self._raise_doubt(where, "special tokens (in a GGUF, `tokenizer.ggml.add_bos_token` or `bos_token_id`)")

    def _compare_text(self, text: str) -> None:
        if (parting := self._find_parting(text)) is None:
            return
        if any(map(self._find_parting, self._split_at_added_tokens(text))):
            self._raise_doubt(parting, "pre-tokenizer (in a GGUF, `tokenizer.ggml.pre`), merges or special tokens")
        elif not self._has_warned:  # llama.cpp starts each part with a space, as SentencePiece does, in any conversion.
            self._has_warned = True
            what = "its own tokenizer differs from the dataset's only in spaces at the start or beside special tokens"
            self._side.warn(warning(f"{what}: {parting}", Code.OWN_TOKENIZER))

    def _raise_doubt(self, where: str, suspects: str) -> None:
        self._is_settled = True
        what = f"its own tokenizer disagrees with the dataset's: {where}"
        self._side.warn(doubt(f"{what}. Its {suspects} may be wrong; {_CONVERT_AGAIN}", Code.OWN_TOKENIZER))

    def _encode(self, text: str, *, add_special_tokens: bool = False) -> tuple[list[int], list[int]]:
        """Return the ids that the model's own tokenizer gives, and those that the dataset's does."""
        own = self._side.runtime.tokenize(text, add_special_tokens) or []
        return own, self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids

    def _find_parting(self, text: str) -> str | None:
        own, wanted = self._encode(text)
        if own == wanted:
            return None
        at = next(i for i, (a, b) in enumerate(itertools.zip_longest(own, wanted)) if a != b)
        gives, should_give = (self._spell(ids[at : at + _TOKENS_SHOWN]) for ids in (own, wanted))
        where = f"{'our own sample ' * (text == _PROBE)}{shorten(text, 60)!r}"
        return f"in {where}, from token {at} on it gives {gives}, and the dataset's gives {should_give}"

    def _split_at_added_tokens(self, text: str) -> Iterator[str]:
        """Yield a text's added tokens and the parts between them, without the spaces that those start with."""
        added, done = self._tokenizer.get_added_tokens_decoder(), 0
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if token in added and added[token].content in text[start:end]:  # The unknown token stands for other text.
                yield from (text[done:start].lstrip(" "), added[token].content)
                done = end
        yield text[done:].lstrip(" ")

    def _spell(self, ids: list[int]) -> str:
        pieces = (f"{token} {self._tokenizer.id_to_token(token) or ''!r}" for token in ids)
        return f"[{listing(pieces)}]" if ids else "nothing"


def _trim_window(text: str, vocabulary: Vocabulary) -> str:
    """Take off the token that was put before a window, and the space at which its text was cut."""
    return text.removeprefix(vocabulary.text(vocabulary.added_first)).lstrip(" ")
