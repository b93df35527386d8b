"""Keep the start and the end of what a case printed."""

import os
from pathlib import Path

from orchestrator.common.masking import get_secrets, mask_bytes
from orchestrator.common.wording import to_printable

KEPT_AT_EACH_END = 256 * 2**10
_TAIL = 6000
FILE_NAME = "log.txt"


class Log:
    def __init__(self) -> None:
        self._head, self._tail = bytearray(), bytearray()
        self._dropped = 0

    def __bool__(self) -> bool:
        return bool(self._head)

    def add(self, data: bytes) -> None:
        room = KEPT_AT_EACH_END - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - KEPT_AT_EACH_END) > 0:
            del self._tail[:excess]
            self._dropped += excess

    def _join_ends(self) -> bytes:
        if not self._dropped:
            return mask_bytes(bytes(self._head + self._tail))
        head, tail = mask_bytes(bytes(self._head)), mask_bytes(bytes(self._tail))
        cut = max(map(len, map(os.fsencode, get_secrets())), default=0)  # A secret may reach into the gap.
        gap = f"\n[… {self._dropped + 2 * cut:,} bytes left out …]\n".encode()
        return head[: len(head) - cut] + gap + tail[cut:]

    def format_tail(self) -> str:
        return to_printable(self._join_ends()[-_TAIL:].decode(errors="replace").replace("\r\n", "\n")).strip()[-_TAIL:]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / FILE_NAME).write_bytes(self._join_ends())
