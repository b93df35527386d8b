"""Under `generate`, a server decodes by itself. Its answers have a text and tokens, and no logits."""

import hashlib
import itertools
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from orchestrator.checks.generation import TEXT, TOKENS
from orchestrator.common import dtypes
from orchestrator.common.dtypes import PerSample, Values
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import plural
from orchestrator.datasets.tokens.vocabulary import Vocabulary
from orchestrator.execution.answering.answerer import Answerer, Answers, Timer
from orchestrator.execution.answering.caller import Caller, Errand, Reply
from orchestrator.execution.batches import hooks
from orchestrator.execution.batches.side_batch import CaseBatch, SideBatch
from orchestrator.execution.decoding.answerer import NOTHING_SAID, Decoding
from orchestrator.execution.decoding.loop import list_tokens
from orchestrator.execution.decoding.stated_tokens import find_stated_stop_ids
from orchestrator.execution.decoding.step_logits import are_logits_read
from orchestrator.execution.outputs.passages import TokenPassages
from orchestrator.execution.serving.following import Following, Served
from orchestrator.execution.serving.prompts import list_prompts
from orchestrator.execution.sides.side import Side
from orchestrator.records.results import TOKEN_COUNT, Check
from orchestrator.servers.completions import Completion
from orchestrator.servers.openai import OpenAi
from orchestrator.servers.queries import Query

_NO_COUNT = (
    "the server gives no `usage.prompt_tokens`, so a prompt that it cut or templated otherwise could go unnoticed; "
    "turn that on in the server"
)
_IF_FEWER = "it may have cut the prompt to fit its context, or it has another chat template, tokenizer or BOS"
_IF_MORE = "it has another chat template or tokenizer, or it adds a BOS token"


class Heard(NamedTuple):
    """This is what counts of a server's reply."""

    text: str
    prompt_tokens: int
    tokens: int
    is_taken_apart: bool
    ids: Sequence[object] = ()

    @classmethod
    def of(cls, reply: Completion) -> "Heard":
        return cls(reply.text, reply.prompt_tokens, reply.tokens, reply.is_taken_apart, reply.ids)


class Completing(Answerer):
    has_later_steps = True

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        assert isinstance(side.runtime, OpenAi) and side.job.plan.generate
        self.runtime, self._job, self.spec = side.runtime, side.job, side.job.plan.generate
        self._said_anything = False
        self._latest: list[Heard] = []

    def answer(self, batch: CaseBatch, reference: Answerer | None = None, *, timed: Values | None = None) -> Answers:
        fed = batch.get_undivided(self.side.is_reference)
        prompts = list_prompts(self.side, fed)
        self.side.enter("running", "run")
        self._latest = [Heard.of(self.runtime.complete(each, self.spec.max_new_tokens)) for each in prompts]
        self._said_anything |= any(each.text.strip() for each in self._latest)
        if self._job.plan.reference and not all(each.prompt_tokens for each in self._latest):
            self.side.warn(Notice(_NO_COUNT, Code.NO_TOKEN_COUNT))
        if isinstance(reference, Decoding):
            lead = reference.lead(batch, keeps_logits=are_logits_read(self._job, batch))
            theirs, following = reference.put_in_words(batch, lead), Following(reference, batch, lead)
            passages = TokenPassages.of_answers(list_tokens(fed), [x.chosen for x in lead], fed.form.vocabulary)
            return self._hear(fed, self._latest, Answers({}, theirs, passages, departures=following))
        own = self._hear(fed, self._latest, Answers({}))
        return own.beside(reference.answer(batch)) if reference else own

    def replace_answers(self, batch: CaseBatch, answers: Answers, others: Mapping[int, Heard]) -> Answers:
        """`answers` must be the latest that it has given, and `others` go by their rows."""
        heard = list(self._latest)
        for row, other in others.items():
            heard[row] = other._replace(ids=heard[row].ids if other.text == heard[row].text else ())
        return self._hear(batch.for_model, heard, answers)

    def _hear(self, fed: SideBatch, heard: list[Heard], answers: Answers) -> Answers:
        self.side.enter("reading the answers of", "data")
        vocabulary, prompts, following = fed.form.vocabulary, list_prompts(self.side, fed), answers.departures
        served = [
            self._read(each, vocabulary, is_chat=not isinstance(prompt, str))
            for each, prompt in zip(heard, prompts, strict=True)
        ]
        if isinstance(following, Following):
            following = following.of(served)
            served = following.served
        views: Values = {TEXT: np.array([each.shown for each in served], dtypes.TEXT)}
        if vocabulary:
            views = {TOKENS: PerSample(np.array(each.tokens, np.int64) for each in served)} | views
        outputs = hooks.postprocess(self._job, self.side.plan.postprocess, views, fed, self.side.role)
        return answers._replace(own=outputs, departures=following, failures=list(self._compare_counts(fed, heard)))

    def _read(self, heard: Heard, vocabulary: Vocabulary | None, *, is_chat: bool) -> Served:
        stated = find_stated_stop_ids(self.spec, vocabulary)
        if vocabulary is None:
            if stated:
                raise DataError("`stop` needs a `tokenizer`; or have the server stop, with `stop` in its `body`")
            return Served(b"", heard.text, [], is_chat, heard.is_taken_apart)
        spelling, text = vocabulary.spelling, heard.text
        own_ids = _read_ids(heard, vocabulary, is_chat=is_chat)
        ids = spelling.encode_answer(text) if own_ids is None else own_ids
        # The server knows only the checkpoint's own ends. Those that the case adds are for us to cut at.
        cuts = (stated or frozenset()) - vocabulary.end_ids
        if len(kept := list(itertools.takewhile(lambda token: token not in cuts, ids))) < len(ids):
            ids, own_ids, text = kept, kept, vocabulary.text(kept)
        spelt = text.encode() if own_ids is None else spelling.spell_all(ids)
        # A local model's text lacks the space that such a tokenizer drops at the start.
        is_spare = spelling.drops_first_space and text != vocabulary.text(own_ids or [])
        is_full = heard.tokens >= self.spec.max_new_tokens and not cuts
        return Served(spelt, text.removeprefix(" ") if is_spare else text, ids, is_chat, heard.is_taken_apart, is_full)

    def _compare_counts(self, fed: SideBatch, heard: list[Heard]) -> Iterator[Check]:
        whose = "the reference's server" if self.side.is_reference else "the server"
        counts = list(map(len, list_tokens(fed))) if fed.ids is not None else [0] * len(heard)
        for row, (each, ours) in enumerate(zip(heard, counts, strict=True)):
            prompt, theirs = fed.samples.quote(row), each.prompt_tokens
            if ours and theirs and ours != theirs:
                found = f"{whose} counts {plural(theirs, 'token')} in the prompt {prompt}, and the dataset's tokenizer"
                yield _fail("prompt", f"{found} {ours:,}; {_IF_FEWER if theirs < ours else _IF_MORE}")
            if each.tokens > (most := self.spec.max_new_tokens):
                found = f"{whose} answers {prompt} with {each.tokens:,} tokens, where `max_new_tokens` is {most:,}"
                yield _fail("answer", f"{found}; if it ignores `max_tokens`, set its own field for that in `body`")

    def find_doubts(self) -> Iterator[Notice]:
        if self._latest and not self._said_anything and self._job.plan.expected is None:
            yield NOTHING_SAID

    def build_inputs(self, batch: SideBatch) -> Values:
        raise DataError("a server that takes text shows nothing of its model's inputs or layers")

    def build_timer(self) -> Timer:
        raise DataError("a server's answers can be timed only against another server's")

    def build_caller(self) -> Caller:
        return _StreamCaller(self)


def _read_ids(heard: Heard, vocabulary: Vocabulary, *, is_chat: bool) -> list[int] | None:
    """Return the server's ids without the one that ended them, if they are all there and decode to its text."""
    ids = [token for token in heard.ids if type(token) is int and 0 <= token < 2**31]
    ids = ids[:-1] if ids and ids[-1] in vocabulary.end_ids else ids
    if not ids or len(ids) < heard.tokens - 1 or not vocabulary.end_ids.isdisjoint(ids):
        return None
    forms = ids, [token for token in ids if token not in vocabulary.spelling.special]
    decoded = set(map(vocabulary.text, forms))
    decoded |= {vocabulary.spelling.spell_all(each).decode(errors="replace") for each in forms}
    if is_chat:
        decoded |= {trim(text) for text in decoded for trim in (str.strip, str.lstrip, str.rstrip)}
    return ids if heard.text in decoded else None


def _fail(what: str, message: str) -> Check:
    return Check(mode=TOKEN_COUNT, output=what, passed=False, message=message, failed_on="values")


class _StreamCaller(Caller):
    """Each prompt is a request, and its answer comes as a stream."""

    default_iterations, may_vary = 20, True

    def __init__(self, answerer: Completing) -> None:
        self._answerer = answerer
        self._vocabulary: Vocabulary | None = None

    def list_errands(self, batch: SideBatch) -> list[Errand]:
        self._vocabulary, most = batch.form.vocabulary, self._answerer.spec.max_new_tokens
        prompts = list_prompts(self._answerer.side, batch)
        return [Errand(self._answerer.runtime.encode_for_streaming(prompt, most)) for prompt in prompts]

    def send(self, query: Query) -> Reply:
        reply, ended_at = self._answerer.runtime.send(query), time.perf_counter()
        heard, finished_at = Heard.of(reply)._replace(ids=()), reply.finished_at or ended_at
        tokens = reply.tokens or (len(self._vocabulary.spelling.encode_answer(heard.text)) if self._vocabulary else 0)
        first_at = reply.first_text_at
        # An answer that comes in one piece shows nothing of its pace.
        pace = (finished_at - first_at) / (tokens - 1) if first_at and tokens > 1 and reply.texts > 1 else None
        content = json.dumps(heard).encode()
        counts = tokens, reply.prompt_tokens, reply.cached_tokens
        return Reply(ended_at, hashlib.sha256(content).digest(), content, first_at, pace, *counts)

    def revise(self, batch: CaseBatch, answers: Answers, replies: Mapping[int, bytes]) -> Answers:
        others = {row: Heard(*json.loads(content)) for row, content in replies.items()}
        return self._answerer.replace_answers(batch, answers, others)

    def are_alike(self, revised: Answers, lone: Answers) -> bool:
        return super().are_alike(revised, lone) and _list_full(revised) == _list_full(lone)


def _list_full(answers: Answers) -> list[bool]:
    return [each.is_full for each in answers.departures.served] if isinstance(answers.departures, Following) else []
