"""A search notes in shared memory how each of its steps ended, so that a new worker can go on after a crash."""

import mmap


class Journal:
    """A step takes one byte, which is never zero. A zero follows the last."""

    UNFINISHED = 0x7F

    def __init__(self, memory: mmap.mmap, start: int) -> None:
        self._memory, self._start = memory, start
        self._next, self._earlier = start, b""

    def begin(self, earlier: str) -> None:
        """Start a task's journal. `earlier` is what the worker before this one left, if there was one."""
        self._memory[self._start], self._next, self._earlier = 0, self._start, earlier.encode()

    def begin_step(self) -> int | None:
        """Return how the step ended in an earlier worker, or None if it is still to be taken."""
        self._memory[self._next + 1], self._memory[self._next] = 0, self.UNFINISHED
        number = self._next - self._start
        return self._earlier[number] if number < len(self._earlier) else None

    def end_step(self, ending: int) -> None:
        self._memory[self._next] = ending
        self._next += 1

    def count_steps(self) -> int:
        return max(self._memory.find(b"\0", self._start) - self._start, 0)

    def is_in_a_step(self) -> bool:
        return (steps := self.count_steps()) > 0 and self._memory[self._start + steps - 1] == self.UNFINISHED

    def read_if_cut_short(self) -> str:
        """Return all steps if the last one never ended, and otherwise nothing."""
        return self._memory[self._start : self._start + self.count_steps()].decode() if self.is_in_a_step() else ""
