"""A resident program stays for a whole case. It gets a line for each batch, and answers `ok` or `ok MILLISECONDS`."""

import contextlib
import os
import re
import select
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from orchestrator.common.errors import CaseError
from orchestrator.common.wording import describe_exit, to_one_line
from orchestrator.system import processes
from orchestrator.system.file_trace import call_untraced

_OK = re.compile(rb"\s*ok(?:\s+(\d{1,9}(?:\.\d*)?(?:[eE]-\d+|[eE]\+?0?\d)?|\.\d+)\s*(?:ms)?)?\s*")
_MEANT_AS_OK = re.compile(rb"\s*ok\s+(?:[-+.\d]\S*|(?i:nan|inf|infinity))\s*(?:[un]?s|sec|seconds)?\s*")
_LONGEST_LINE = 2**16
_TICK, _SECONDS_TO_END, _SECONDS_BEFORE_A_HINT = 0.1, 5, 2


class Acknowledgement(NamedTuple):
    nanoseconds: int
    is_its_own: bool  # The program stated the time.


class Resident:
    def __init__(self, argv: list[str], folder: Path) -> None:
        self._name, self._unread = argv[0], b""
        self._process: subprocess.Popen[bytes] = call_untraced(
            subprocess.Popen,
            argv,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._input, self._output = self._process.stdin, self._process.stdout
        self._poll = select.poll()
        self._poll.register(self._output, select.POLLIN)
        self._has_failed, self._may_need_a_hint = False, True

    def run_batch(self) -> Acknowledgement:
        if self._read_ok(0):
            raise self._fail("printed `ok` with no batch to answer; it must print one for each line that it reads")
        started = time.perf_counter_ns()
        with contextlib.suppress(BrokenPipeError):  # How it ended says more.
            self._input.write(b"\n")
        while True:
            code = self._process.poll()  # This comes before the read, as its children may keep the pipe open.
            if match := self._read_ok(_TICK):
                self._may_need_a_hint = False
                own = match[1] and min(round(1e6 * float(match[1])), 2**62)
                return Acknowledgement(time.perf_counter_ns() - started if own is None else int(own), own is not None)
            if code is not None:
                raise self._fail(f"{describe_exit(code)} before it printed `ok`; it must stay until its input closes")
            if self._may_need_a_hint and time.perf_counter_ns() - started > 1e9 * _SECONDS_BEFORE_A_HINT:
                self._may_need_a_hint = False
                print(f"waiting for {self._name} to print `ok`: in lower case, on a whole line, and flushed")

    def _read_ok(self, patience: float) -> re.Match[bytes] | None:
        """Read up to the next `ok`, and send other lines to the log."""
        while (line := self._read_line(patience)) is not None:
            if match := _OK.fullmatch(line):
                return match
            if _MEANT_AS_OK.fullmatch(line):
                said = to_one_line(line.decode(errors="replace"))
                raise self._fail(f"printed {said!r}; its time must be milliseconds, as in `ok 12.5`")
            os.write(1, line)
        return None

    def _read_line(self, patience: float) -> bytes | None:
        while b"\n" not in self._unread and len(self._unread) < _LONGEST_LINE:
            if not self._poll.poll(1000 * patience):
                return None
            if not (data := os.read(self._output.fileno(), _LONGEST_LINE)):
                self._poll.unregister(self._output)
                data = self._unread and b"\n"
            self._unread += data
        line, end, self._unread = self._unread.partition(b"\n")
        return line + end

    def _fail(self, what: str) -> CaseError:
        self._has_failed = True
        return CaseError("run", f"{self._name} {what}")

    def end(self) -> None:
        """Require a clean end, since a program may report only then that something went wrong."""
        self._input.close()
        deadline, code = time.monotonic() + (0 if self._has_failed else _SECONDS_TO_END), None
        while code is None and time.monotonic() < deadline:
            code = self._process.poll()
            while time.monotonic() < deadline and (line := self._read_line(0.002)) is not None:
                os.write(1, line)
        processes.kill(-self._process.pid)
        self._process.wait()
        self._output.close()
        if self._has_failed or code == 0:
            return
        how = f"was killed, since it still ran {_SECONDS_TO_END} s" if code is None else describe_exit(code)
        raise CaseError("run", f"{self._name} {how} after its input was closed; it must then exit with code 0")
