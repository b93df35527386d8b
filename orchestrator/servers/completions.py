"""Reads an answer in OpenAI's protocol, whole or as a stream of events, and notes when its parts came."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

import httpx
from pydantic import BaseModel, Field

from orchestrator.servers.link import parse, quote, read_events
from orchestrator.servers.queries import RequestError

_Count = Annotated[int, Field(ge=0, lt=2**32)]
_FAILED_ENDINGS = "error", "abort"


class _Message(BaseModel):
    content: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    tool_calls: Any = None


class _Choice(BaseModel):
    text: str | None = None
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None
    logprobs: Any = None
    token_ids: Any = None


class _Details(BaseModel):
    cached_tokens: _Count | None = None


class _Usage(BaseModel):
    prompt_tokens: _Count | None = None
    completion_tokens: _Count | None = None
    prompt_tokens_details: _Details | None = None


class _Part(BaseModel):
    """This is a whole reply, or one event of a stream."""

    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    object: Any = None
    model: Any = None
    system_fingerprint: Any = None
    timings: Any = None


@dataclass(slots=True)
class Completion:
    """A count is 0 where the server gave none. The moments are those of `time.perf_counter`."""

    pieces: list[str] = field(default_factory=list)
    ids: list[Any] = field(default_factory=list)  # They are as the server gave them, and may be incomplete.
    is_taken_apart: bool = False  # Some of what the model wrote came as reasoning, or as calls of tools.
    prompt_tokens: int = 0
    cached_tokens: int = 0
    tokens: int = 0
    first_text_at: float | None = None
    texts: int = 0  # So many events held text.
    finished_at: float | None = None
    model: Any = None
    build: Any = None

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def add(self, part: _Part, content: bytes | str, now: float) -> None:
        if part.error or part.object == "error":
            raise RequestError(f"sent an error after its status 200: {quote(content)}")
        if len(part.choices or ()) > 1:
            raise RequestError(f"sent several answers to one prompt: {quote(content)}")
        for choice in part.choices or ():
            self._add_choice(choice, now)
            if choice.finish_reason in _FAILED_ENDINGS:
                raise RequestError(f"gave up on its answer: {quote(content)}")
        if usage := part.usage:
            self.prompt_tokens, self.tokens = usage.prompt_tokens or 0, usage.completion_tokens or 0
            details, timings = usage.prompt_tokens_details, part.timings if isinstance(part.timings, dict) else {}
            cached = (details and details.cached_tokens) or timings.get("cache_n")
            self.cached_tokens = cached if type(cached) is int else 0
        self.model, self.build = part.model or self.model, part.system_fingerprint or self.build

    def _add_choice(self, choice: _Choice, now: float) -> None:
        said = choice.delta or choice.message
        text = (said and said.content) or choice.text
        aside = said and (said.reasoning_content or said.reasoning or said.tool_calls)
        if text and self.finished_at:
            raise RequestError(f"sent text after its `finish_reason`: {quote(text)}")
        if text:
            self.pieces.append(text)
        if text or aside:
            self.first_text_at, self.texts = self.first_text_at or now, self.texts + 1
            self.is_taken_apart |= bool(aside)
        if choice.finish_reason:
            self.finished_at = now
        if isinstance(choice.token_ids, list):  # vLLM has this form, and llama.cpp the other.
            self.ids += choice.token_ids
        elif isinstance(choice.logprobs, dict) and isinstance(entries := choice.logprobs.get("content"), list):
            self.ids += [entry.get("id") if isinstance(entry, dict) else None for entry in entries]


def read_completion(response: httpx.Response, on_break: Callable[[], None]) -> Completion:
    completion = Completion()
    if (events := read_events(response)) is None:
        content, now = response.read(), time.perf_counter()
        completion.add(part := parse(_Part, content), content, now)
        if not any(choice.message or choice.text is not None for choice in part.choices or ()):
            raise RequestError(f"sent a reply with no answer in `choices`: {quote(content)}")
        completion.finished_at = now
        return completion
    last = ""
    for event in events:
        now = time.perf_counter()
        if event.event == "error":
            raise RequestError(f"sent an error after its status 200: {quote(event.data)}")
        if event.event != "ping" and event.data.strip() not in ("", "[DONE]"):
            completion.add(parse(_Part, last := event.data), last, now)
    if completion.finished_at is None:
        on_break()
        raise RequestError(f"ended a stream with no `finish_reason`, after: {quote(last)}")
    return completion
