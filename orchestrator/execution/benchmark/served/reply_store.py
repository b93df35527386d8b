"""Keeps a benchmark's replies on disk until they can be judged. Of those that say the same, one is kept."""

import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.execution.answering.caller import Reply


class Kept(NamedTuple):
    request: int  # It is counted from 0, and is negative if it wasn't timed.
    content: bytes


class ReplyStore:
    """One thread at a time may use it."""

    def __init__(self) -> None:
        # With no name, it is a file that is gone at the end.
        self._table = sqlite3.connect("", check_same_thread=False)
        self._table.execute("CREATE TABLE replies (errand, digest, request, content, UNIQUE (errand, digest))")
        self._latest: dict[int, bytes] = {}

    def add(self, errand: int, request: int, reply: Reply) -> None:
        if self._latest.get(errand) != reply.digest:
            self._latest[errand] = reply.digest
            row = errand, reply.digest, request, reply.content
            self._table.execute("INSERT OR IGNORE INTO replies VALUES (?, ?, ?, ?)", row)

    def read(self, errand: int) -> Iterator[Kept]:
        return map(Kept._make, self._table.execute("SELECT request, content FROM replies WHERE errand = ?", (errand,)))

    def close(self) -> None:
        self._table.close()
