"""This runtime speaks OpenAI's protocol: completions and chats, and embeddings as its one plain call."""

import base64
import binascii
import json
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, StrictFloat

from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import CaseError
from orchestrator.common.notices import Code, doubt
from orchestrator.common.wording import listing, plural, suggest
from orchestrator.servers.base import ServedRuntime
from orchestrator.servers.options import OpenAiOptions
from orchestrator.servers.queries import Query, RequestError, SilenceError
from orchestrator.tensors.plain.token_inputs import EMBEDDING

if TYPE_CHECKING:
    from orchestrator.datasets.batches import Prompt
    from orchestrator.servers.completions import Completion
    from orchestrator.servers.link import Received

TEXTS = "input"
_MODELS = Query("/models")
_BYTES_OF_AN_ANSWER, _BYTES_OF_A_TOKEN = 2**20, 2**14
_NOT_UNDERSTOOD = 400, 422, 501


class _Model(BaseModel, defer_build=True):
    id: str
    aliases: list[str] | None = None
    owned_by: Any = None


class _Models(BaseModel, defer_build=True):
    data: list[_Model] | None


class _Embedding(BaseModel, defer_build=True):
    index: int | None = None
    embedding: list[StrictFloat | None] | str


class _Embeddings(BaseModel, defer_build=True):
    data: list[_Embedding]
    model: Any = None


class OpenAi(ServedRuntime):
    Options = OpenAiOptions
    gives_logits = False

    @classmethod
    def build_ready_query(cls, options: Any) -> Query:
        return _MODELS

    def _greet(self) -> None:
        from orchestrator.servers.link import parse

        self._name, self._asks_for_ids = self.options.name, True
        advice = "" if self.link.url.endswith("/v1") else "; the `url` of most servers ends in /v1"
        try:
            with self.link.open(_MODELS) as response:
                listed = parse(_Models, response.read()).data or []
        except RequestError as error:
            if self._name and error.status in (404, 405, 501) and not advice:  # Not every server lists its models.
                self._note_facts(model=self._name)
                return
            raise error if isinstance(error, SilenceError) else RequestError(f"{error}{advice}") from None
        names = [name for model in listed for name in (model.id, *(model.aliases or ()))]
        if not self._name and len(listed) != 1:
            models = plural(len(listed), "model") + (f" ({listing(model.id for model in listed)})" if listed else "")
            raise CaseError("load", f"{self.link.url} lists {models}; say which is meant in `options.name`")
        self._name = self._name or names[0]
        if self._name not in names:  # Some servers answer to any name.
            text = (
                f"the server lists no model {self._name!r}, so another may have answered; {suggest(self._name, names)}"
            )
            self.warnings.append(doubt(text, Code.UNUSED_OPTION))
        owner = next((model.owned_by for model in listed if model.id == self._name), None)
        self._note_facts(model=self._name, owner=owner, software=response.headers.get("Server"))

    def _build_query(self, path: str, fields: dict[str, Any]) -> Query:
        merged = {"model": self._name, **fields, **self.options.body}
        return Query.of_json(path, {name: value for name, value in merged.items() if value is not None})

    def _note_who_answered(self, model: object, build: object = None) -> None:
        self._note_facts(answered_as=model != self._name and model, build=build)

    def encode(self, inputs: Values) -> Query:
        return self._build_query("/embeddings", {TEXTS: inputs[TEXTS].tolist()})

    def _decode(self, query: Query, reply: "Received") -> Values:
        from orchestrator.servers.link import parse

        parsed, count = parse(_Embeddings, reply.content), len(json.loads(query.body or b"")[TEXTS])
        by_place = {i if each.index is None else each.index: each for i, each in enumerate(parsed.data)}
        if len(parsed.data) != count or by_place.keys() != set(range(count)):
            places = listing(by_place, 8)
            raise RequestError(f"sent {plural(len(parsed.data), 'embedding')} for {count:,} texts, of index {places}")
        vectors = [_read_vector(by_place[place].embedding) for place in range(count)]
        if len(lengths := {len(vector) for vector in vectors}) > 1:
            raise RequestError(f"sent embeddings of several lengths: {listing(sorted(lengths))}")
        self._note_who_answered(parsed.model)
        return {EMBEDDING: np.stack(vectors)}

    def encode_prompt(self, prompt: "Prompt", most_tokens: int, **more: Any) -> Query:
        path, field = ("/completions", "prompt") if isinstance(prompt, str) else ("/chat/completions", "messages")
        query = self._build_query(path, {field: prompt, "max_tokens": most_tokens, "temperature": 0, **more})
        return query._replace(most_bytes=_BYTES_OF_AN_ANSWER + _BYTES_OF_A_TOKEN * most_tokens)

    def encode_for_streaming(self, prompt: "Prompt", most_tokens: int) -> Query:
        query = self.encode_prompt(prompt, most_tokens, stream=True, stream_options={"include_usage": True})
        # llama-server closes a connection after a stream without saying so, and the next request on it may be lost.
        if self.link.url.startswith("https:") and self.facts.get("software") != "llama.cpp":
            return query
        return query._replace(headers={**query.headers, "Connection": "close"})

    def complete(self, prompt: "Prompt", most_tokens: int) -> "Completion":
        """Get a whole answer, with its ids if the server gives them."""
        if self._asks_for_ids:
            try:
                return self.send(
                    self.encode_prompt(prompt, most_tokens, logprobs=1 if isinstance(prompt, str) else True)
                )
            except RequestError as error:
                if error.status not in _NOT_UNDERSTOOD:
                    raise
                self._asks_for_ids = False
        return self.send(self.encode_prompt(prompt, most_tokens))

    def send(self, query: Query) -> "Completion":
        from orchestrator.servers.completions import read_completion

        with self.link.open(query) as response:
            completion = read_completion(response, self.link.on_break)
        self._note_who_answered(completion.model, completion.build)
        return completion


def _read_vector(stated: list[float | None] | str) -> Array:
    if not isinstance(stated, str):
        with np.errstate(over="ignore"):
            return np.array(stated, np.float32)  # A null becomes NaN, which it stands for.
    try:
        return np.frombuffer(base64.b64decode(stated, validate=True), "<f4")
    except (binascii.Error, ValueError):
        raise RequestError("sent an embedding that is neither numbers nor float32 in base64") from None
