"""A tape holds what a reference answered to each of its calls in one case.

A call's name is a digest of its arguments and of all the calls before it, so a reference may keep any state it likes.

The calls are those to the runtime, so no `Answerer` knows of tapes, and hooks and checks always run afresh.
"""

import hashlib
import json
import os
import zipfile
from typing import Any

import numpy as np

from orchestrator.common.masking import get_secrets
from orchestrator.environments.far_end import wire
from orchestrator.receipts.shelf import Draft, Found, SecretError

MOST_BYTES = 2**30


class TooLongError(OSError):
    """The outputs would take more of the cache than they are worth."""


def name_call(last_name: str, *call: Any) -> tuple[str, int]:
    """Return a call's name, and the bytes of its arguments."""
    encoded, buffers = wire.encode(call)
    digest = hashlib.sha256(json.dumps([last_name, encoded]).encode())
    for buffer in buffers:
        digest.update(buffer.data)
    return digest.hexdigest()[:32], 1024 + sum(buffer.nbytes for buffer in buffers)


class Player:
    def __init__(self, found: Found) -> None:
        self.found, self.archive = found, zipfile.ZipFile(found.path)

    def play(self, name: str) -> tuple[Any] | None:
        """Return the value of that name, or None if it is missing or damaged."""
        try:
            encoded, count = json.loads(self.found.read_text(self.archive, name))
            buffers = [np.frombuffer(self.archive.read(f"{name}.{i}"), np.uint8).copy() for i in range(count)]
            return (wire.decode(encoded, buffers, int),)
        except MemoryError:
            raise
        except Exception:  # A damaged archive raises errors of many kinds.
            return None


class Recorder:
    def __init__(self, draft: Draft) -> None:
        self.draft, self._bytes = draft, 0

    def record(self, name: str, value: Any) -> None:
        encoded, buffers = wire.encode(value)
        self._bytes += sum(buffer.nbytes for buffer in buffers)
        if self._bytes > MOST_BYTES:
            raise TooLongError(f"they are larger than {MOST_BYTES >> 30} GiB")
        self._bytes += len(self.draft.write_text(name, [encoded, len(buffers)]))
        for i, buffer in enumerate(buffers):
            if get_secrets() and any(map(buffer.tobytes().__contains__, map(os.fsencode, get_secrets()))):
                raise SecretError
            self.draft.archive.writestr(f"{name}.{i}", buffer.data)
