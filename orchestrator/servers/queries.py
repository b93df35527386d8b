"""A query is a request that is ready to be sent, as often as a benchmark likes."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from orchestrator.common.errors import CaseError

MOST_BYTES = 256 * 2**20


class Query(NamedTuple):
    path: str  # It follows the server's `url`.
    body: bytes | None = None  # Without one, it is a GET.
    headers: Mapping[str, str] = {}
    most_bytes: int = MOST_BYTES  # This holds for the reply, unless the case states `max_reply`.
    if_refused: str = ""  # This is a likely reason.

    @classmethod
    def of_json(cls, path: str, fields: Mapping[str, Any]) -> "Query":
        return cls(path, json.dumps(fields, separators=(",", ":")).encode(), {"Content-Type": "application/json"})


class RequestError(CaseError):
    """A request got no proper reply. A benchmark counts these, and anywhere else one ends the case."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__("run", message)
        self.status = status


class SilenceError(RequestError):
    """No reply even began."""
