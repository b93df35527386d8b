"""A model may bring a tokenizer of its own, in its file or beside it. That is held against the dataset's.

Both sides are fed the dataset's ids, so no logits could show that the model gets other ids where it is deployed.
"""

import contextlib
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Protocol

from orchestrator.checks.departures import count_common
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, doubt, warning
from orchestrator.common.wording import listing, shorten
from orchestrator.datasets.tokens.chats import ChatTemplate, find_template
from orchestrator.datasets.tokens.tokenizer_files import load_vocabulary
from orchestrator.datasets.tokens.vocabulary import Vocabulary, read_token
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.sides.export_settings import locate_own_tokenizer, read_own_end_tokens
from orchestrator.execution.sides.side import Side
from orchestrator.tensors.from_specs import Opener

# Pre-tokenizers differ in how they cut these, and a few prompts may hold none of them.
_PROBE = "It's 1234567 or 3.50, I'VE said (twice)...\n\n    if x_1 == f(y):  \n\treturn McCoy's a/b"
_RARE_CUT = " +   2"  # transformers saves an export's tokenizer anew, and may then cut this otherwise in a sound one.
_TURNS = [{"role": role, "content": f"Text {i}."} for i, role in enumerate(("system", "user", "assistant", "user"))]
_PROBE_CHATS = _TURNS[1:2], _TURNS[:2], _TURNS[1:]
_MARKUP = re.compile(r"[<\[].+[>\]]")  # llama.cpp ends at some of these by their names alone, in any conversion.
_ENDS = "see `tokenizer.ggml.eos_token_id` and `eot_token_id` in a GGUF, or `eos_token_id` in genai_config.json"
_TOKENS_SHOWN = 4
_CONVERT_AGAIN = "convert it again from its checkpoint, or give the dataset the `tokenizer` that it was converted with"


class _Part(NamedTuple):
    text: str
    is_added: bool = False


class OwnTokenizer(Protocol):
    """Every `Runtime` is one."""

    def tokenize(self, text: str, add_special_tokens: bool) -> list[int] | None: ...

    def list_end_tokens(self) -> list[int] | None: ...

    def read_chat_template(self) -> str | None: ...


class _BesideAnExport:
    def __init__(self, side: Side, location: str) -> None:
        self._side = side
        self._vocabulary = load_vocabulary(location, Opener(side.job.fetch, fetch_if_there=side.job.fetch_if_there))

    def tokenize(self, text: str, add_special_tokens: bool) -> list[int]:
        return list(self._vocabulary.tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def list_end_tokens(self) -> list[int] | None:
        """Those of a model of parts are compared with the rest of its configs."""
        return None if self._side.loaded.parts else read_own_end_tokens(self._side.job, self._side.loaded)

    def read_chat_template(self) -> str:
        return find_template(self._vocabulary).text


class TokenizerCheck:
    """It says nothing of a model with no tokenizer, and stops at the first text on which the two disagree."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self._own: OwnTokenizer = side.runtime
        self._tokenizer: Any = None  # This is the dataset's, once it is known that the model has one too.
        self._is_settled = self._has_warned = self._has_met_a_chat = False
        self._ignored_ends: set[int] = set()

    def compare_texts(self, batch: SideBatch) -> None:
        if self._is_settled or (vocabulary := batch.form.vocabulary) is None:
            return
        texts = [details["text"] for details in batch.samples.details or () if "text" in details]
        if self._tokenizer is None:
            if location := locate_own_tokenizer(self._side.job, self._side.loaded):
                self._own = _BesideAnExport(self._side, location)
            elif self._own.tokenize("", False) is None:
                self._is_settled = True
                return
            self._tokenizer = vocabulary.tokenizer
            self._compare_added_tokens()
            self._compare_listed_ends(vocabulary)
            probe = _PROBE if location else _PROBE + _RARE_CUT
            if vocabulary.text(self._encode(probe)[1]) == probe:  # Otherwise the vocabulary can't spell it.
                texts.append(probe)
        dataset = self._side.job.plan.dataset
        for text in texts:
            if not self._is_settled:
                self._compare_text(_trim_window(text, vocabulary) if dataset and dataset.is_running_text else text)
        if batch.form.has_chats and not (self._has_met_a_chat or self._is_settled):
            self._has_met_a_chat = True
            self._compare_templates(vocabulary)

    def _compare_listed_ends(self, vocabulary: Vocabulary) -> None:
        generate = self._side.job.plan.generate
        if generate is None or generate.stop or (own := self._own.list_end_tokens()) is None:
            return
        wanted = set(vocabulary.end_ids)
        self._ignored_ends = wanted.difference(own)
        if self._ignored_ends == wanted:
            self.compare_ends(wanted)
        spelt = {token: self._tokenizer.id_to_token(token) for token in sorted(set(own) - wanted)}
        added = self._tokenizer.get_added_tokens_decoder()
        if early := [x for x, text in spelt.items() if text and x not in added and not _MARKUP.fullmatch(text)]:
            what = f"its own tokenizer ends an answer at {self._spell(early)}, and the checkpoint doesn't"
            self._side.warn(doubt(f"{what}, so it would break off where it is deployed; {_ENDS}", Code.OWN_TOKENIZER))

    def compare_ends(self, last_tokens: Collection[int]) -> None:
        """Some listed end tokens never come, so one counts if an answer ends at it, or if all are ignored."""
        if missed := sorted(self._ignored_ends.intersection(last_tokens)):
            what = f"the checkpoint ends an answer at {self._spell(missed)}, and the model's own tokenizer doesn't"
            self._side.warn(doubt(f"{what}, so it would talk on where it is deployed; {_ENDS}", Code.OWN_TOKENIZER))

    def _compare_templates(self, vocabulary: Vocabulary) -> None:
        if (source := self._own.read_chat_template()) is None:
            return
        suspect = "chat template (in a GGUF, `tokenizer.chat_template`)"
        first = read_token(vocabulary.settings, "bos_token") or ""
        if not source:
            self._raise_doubt("it has no chat template", suspect)
            return
        templates = ChatTemplate(vocabulary), ChatTemplate(vocabulary, own=source)
        for chat in _PROBE_CHATS:
            texts = []
            with contextlib.suppress(DataError):  # Some take no system prompt.
                for template in templates:
                    texts.append(template.render(chat).removeprefix(first))
            if texts and texts[1:] != texts[:1]:
                wanted, own = texts[0], "".join(texts[1:])
                at = count_common(own, wanted)
                gives, should_give = (repr(shorten(text[at:], 40)) for text in (own, wanted))
                where = f"from character {at} of a chat it writes {gives}, and the dataset's writes {should_give}"
                self._raise_doubt(where, suspect)
                return

    def _compare_added_tokens(self) -> None:
        own, wanted = self._encode("", add_special_tokens=True)
        if own != wanted:
            where = f"it adds {self._spell(own)} to each text, and the dataset's adds {self._spell(wanted)}"
            self._raise_doubt(where, "special tokens (in a GGUF, `tokenizer.ggml.add_bos_token` or `bos_token_id`)")

    def _compare_text(self, text: str) -> None:
        if (parting := self._find_parting(text)) is None:
            return
        if not self._only_starts_parts_with_a_space(text):
            self._raise_doubt(parting, "pre-tokenizer (in a GGUF, `tokenizer.ggml.pre`), merges or special tokens")
        elif not self._has_warned:
            self._has_warned = True
            what = "its own tokenizer differs from the dataset's only by a space at the start or after special tokens"
            self._side.warn(warning(f"{what}: {parting}", Code.OWN_TOKENIZER))

    def _only_starts_parts_with_a_space(self, text: str) -> bool:
        """llama.cpp does that for SentencePiece in any conversion, so no wrong one is excused by it."""
        parts = [part for part in self._split_at_added_tokens(text) if part.text]
        spaced = [token for part in parts for token in self._encode(" " * (not part.is_added) + part.text)[1]]
        agree_alone = not any(self._find_parting(part.text.lstrip(" ")) for part in parts)
        return agree_alone and self._encode(text)[0] == spaced

    def _raise_doubt(self, where: str, suspects: str) -> None:
        self._is_settled = True
        what = f"its own tokenizer disagrees with the dataset's: {where}"
        self._side.warn(doubt(f"{what}. Its {suspects} may be wrong; {_CONVERT_AGAIN}", Code.OWN_TOKENIZER))

    def _encode(self, text: str, *, add_special_tokens: bool = False) -> tuple[list[int], list[int]]:
        """Return the ids that the model's own tokenizer gives, and those that the dataset's does."""
        own = self._own.tokenize(text, add_special_tokens) or []
        return own, self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids

    def _find_parting(self, text: str) -> str | None:
        own, wanted = self._encode(text)
        if own == wanted:
            return None
        at = count_common(own, wanted)
        gives, should_give = (self._spell(ids[at : at + _TOKENS_SHOWN]) for ids in (own, wanted))
        where = f"{'our own sample ' * text.startswith(_PROBE)}{shorten(text, 60)!r}"
        return f"in {where}, from token {at} on it gives {gives}, and the dataset's gives {should_give}"

    def _split_at_added_tokens(self, text: str) -> Iterator[_Part]:
        """Yield a text's added tokens and the parts between them."""
        added, done = self._tokenizer.get_added_tokens_decoder(), 0
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if token in added and added[token].content in text[start:end]:  # The unknown token stands for other text.
                yield from (_Part(text[done:start]), _Part(added[token].content, is_added=True))
                done = end
        yield _Part(text[done:])

    def _spell(self, ids: list[int]) -> str:
        pieces = (f"{token} {self._tokenizer.id_to_token(token) or ''!r}" for token in ids)
        return f"[{listing(pieces)}]" if ids else "nothing"


def _trim_window(text: str, vocabulary: Vocabulary) -> str:
    """Take off the token that was put before a window, and the space at which its text was cut."""
    return text.removeprefix(vocabulary.text(vocabulary.added_first)).lstrip(" ")
