"""A search counts its evaluations, says how far it is, and stops when it is told to or has used them up."""

import math
import time
from pathlib import Path

PROGRESS, STOP = "progress", "stop"  # The worker and the command speak through these files in the scratch folder.
_SHARE_OF_THE_TIME = 0.8  # The rest is for checking the best so far.


class StoppedError(Exception):
    """Its text says what ended the search."""


class Budget:
    def __init__(self, scratch: Path, most: int | None, seconds: float) -> None:
        self.scratch, self._most, self.spent = scratch, most or math.inf, 0
        self._deadline = time.monotonic() + _SHARE_OF_THE_TIME * seconds

    @property
    def left(self) -> float:
        """One is always put by, to check the result on the whole case."""
        return self._most - self.spent - 1

    def spend(self, doing: str) -> None:
        self.require_no_interrupt()
        if self.left < 1:
            raise StoppedError("--max-evaluations ran out")
        if time.monotonic() > self._deadline:
            raise StoppedError("The time that the case's `timeout` gives it ran out")
        self.spend_last(doing)

    def spend_last(self, doing: str) -> None:
        self.spent += 1
        self.say(doing)

    def require_no_interrupt(self, *_: object) -> None:
        if (self.scratch / STOP).exists():
            raise StoppedError("The search was interrupted")

    def say(self, doing: str) -> None:
        (draft := self.scratch / f"{PROGRESS}.new").write_text(doing, "utf-8", "backslashreplace")
        draft.replace(self.scratch / PROGRESS)
