"""A far end reads a call, makes it, and replies. It keeps the objects that the worker holds handles on."""

import contextlib
import os
import pkgutil
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from orchestrator.common import worker_calls
from orchestrator.common.errors import CaseError, UnavailableError, is_absent
from orchestrator.environments.far_end import frames, wire
from orchestrator.environments.far_end.call_limits import LONGEST_WAIT, CallLimits
from orchestrator.runtimes import tf32
from orchestrator.system import memory, processes
from orchestrator.system.housekeeping import Housekeeping, log_foreign_traceback
from orchestrator.system.telemetry import NO_TELEMETRY
from orchestrator.user_code.imported_code import ImportedCode
from orchestrator.user_code.imports import IMPORTER
from orchestrator.user_code.unwritten_memory import UNWRITTEN

END_OF_LOG = b"\x1e end-of-log\n"
ITSELF = wire.Handle()  # The worker names the server by this.


class Server:
    def __init__(self, requests: int, replies: int, limits: CallLimits) -> None:
        self._incoming, self._outgoing = os.fdopen(requests, "rb"), os.fdopen(replies, "wb")
        self._limits, self._house = limits, Housekeeping()
        self._held: dict[int, Any] = {ITSELF.number: self}
        self._asking = threading.Lock()
        self._folder, self._cap = Path(), 0

    def run(self) -> None:
        frames.send(self._outgoing, {"value": tempfile.gettempdir()})
        while True:
            message, buffers = self._receive()
            for number in message["released"]:
                self._held.pop(number, None)
            reply, buffers = self._answer(message, buffers)
            self._house.end_if_forked()
            self._limits.set(LONGEST_WAIT)
            frames.send(self._outgoing, {"value": reply}, buffers)

    def _receive(self) -> tuple[dict[str, Any], list[Any]]:
        message, buffers = frames.receive(self._incoming, wire.allocate, lambda _: None)  # Only the worker writes here.
        self._limits.set(*message["limits"])
        return message, buffers

    def _answer(self, message: dict[str, Any], received: list[Any]) -> tuple[Any, list[Any]]:
        try:
            value = resolve_name(message["call"])(*wire.decode(message["args"], received, self._held.__getitem__))
            if message["hold_as"]:
                self._held[message["hold_as"]], value = value, None
            return wire.encode(value)
        except BaseException as error:  # SystemExit too: a model's sys.exit(0) is no pass.
            log_foreign_traceback(error)
            return wire.encode(wire.Failure.from_error(error))

    def ask_worker(self, name: str, args: tuple[Any, ...]) -> Any:
        with self._asking:
            encoded, buffers = wire.encode(args)
            frames.send(self._outgoing, {"ask": name, "args": encoded}, buffers)
            message, buffers = self._receive()
        if isinstance(value := wire.decode(message["value"], buffers, self._held.__getitem__), wire.Failure):
            raise value.to_error()
        return value

    def begin_case(self, folder: Path, cap: int | None) -> None:
        if cap and not processes.count_resident_bytes([os.getpid()]):
            raise CaseError("load", "its `environment` has neither /proc nor `ps` to watch the cap; remove `memory`")
        folder.mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
        self._folder, self._cap = folder, cap if cap and memory.forget_peak() else 0
        tf32.begin_case()

    def end_case(self) -> dict[str, ImportedCode]:
        """Tidy up, and return what each Python file that ran in this case has imported."""
        self._house.tidy_up(self._folder)
        with contextlib.suppress(OSError):
            os.write(2, END_OF_LOG)
        if self._cap:
            memory.require_peak_within(self._cap)
        return IMPORTER.take_imported_code()


def resolve_name(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except ModuleNotFoundError as error:  # Only a plugin can be absent.
        if not is_absent(name.partition(":")[0], error):
            raise CaseError("load", f"the plugin {name} is installed there, but {error.name} is not") from None
        raise UnavailableError(f"the plugin {name} needs {error.name}, which is not installed there") from None


def call_method(owner: Any, method: str, *args: Any) -> Any:
    return getattr(owner, method)(*args)


def serve(requests: int, replies: int, limits: CallLimits) -> None:
    os.environ.update(NO_TELEMETRY, PYTHONUNBUFFERED="1")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    frames.widen_pipe(replies)
    UNWRITTEN.install(lambda: IMPORTER.running)
    server = Server(requests, replies, limits)
    worker_calls.ask_worker = server.ask_worker
    with contextlib.suppress(EOFError, BrokenPipeError):
        server.run()
