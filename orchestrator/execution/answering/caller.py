"""A server is timed through a `Caller`, which sends the case's own samples and keeps what comes back."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from orchestrator.common import dtypes
from orchestrator.execution.answering.answerer import Answerer, Answers
from orchestrator.execution.batches.side_batch import CaseBatch, SideBatch
from orchestrator.execution.on_host.remembered_outputs import hash_inputs
from orchestrator.servers.base import ServedRuntime
from orchestrator.servers.link import Received
from orchestrator.servers.queries import Query


class Errand(NamedTuple):
    query: Query
    samples: int = 1


class Reply(NamedTuple):
    """Its moments are those of `time.perf_counter`."""

    ended_at: float
    digest: bytes  # Replies that say the same have the same.
    content: bytes  # `revise` reads this.
    # Only an answer to a prompt has these. A count is 0 if it isn't known.
    first_text_at: float | None = None
    seconds_a_token: float | None = None
    tokens: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0


class Caller(ABC):
    default_iterations: int
    may_vary: bool  # Load may change a right answer by more than rounding.

    @abstractmethod
    def list_errands(self, batch: SideBatch) -> list[Errand]:
        """Return the requests that this batch comes to."""

    @abstractmethod
    def send(self, query: Query) -> Reply:
        """Any thread may call this. A request that fails raises `RequestError`."""

    @abstractmethod
    def revise(self, batch: CaseBatch, answers: Answers, replies: Mapping[int, bytes]) -> Answers:
        """Return a batch's answers, with timed replies in place of what some of its errands got alone."""

    def are_alike(self, revised: Answers, lone: Answers) -> bool:
        """Tell whether the checks would find nothing new in revised answers."""
        return dtypes.are_identical(revised.own, lone.own) and len(revised.failures) <= len(lone.failures)


class TensorCaller(Caller):
    """A batch is one request."""

    default_iterations, may_vary = 100, False

    def __init__(self, answerer: Answerer) -> None:
        assert isinstance(answerer.side.runtime, ServedRuntime)
        self._answerer, self._runtime = answerer, answerer.side.runtime

    def list_errands(self, batch: SideBatch) -> list[Errand]:
        return [Errand(self._runtime.encode(self._answerer.build_inputs(batch)), batch.rows)]

    def send(self, query: Query) -> Reply:
        received, ended_at = self._runtime.link.fetch(query), time.perf_counter()
        digest = hash_inputs(self._runtime.decode(query, received)) or b""
        return Reply(ended_at, digest, json.dumps(dict(received.headers)).encode() + b"\n" + received.content)

    def revise(self, batch: CaseBatch, answers: Answers, replies: Mapping[int, bytes]) -> Answers:
        headers, _, body = replies[0].partition(b"\n")
        outputs = self._runtime.decode(self.list_errands(batch.for_model)[0].query, Received(body, json.loads(headers)))
        return answers._replace(own=self._answerer.answer(batch, timed=outputs).own)
