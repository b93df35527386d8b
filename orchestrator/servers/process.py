"""Starts a server, waits until it is ready, copies its output to the case's log, and ends it."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import psutil

from orchestrator.common.errors import CaseError, Reason
from orchestrator.common.wording import describe_exit, to_one_line
from orchestrator.servers.link import Link
from orchestrator.servers.options import MODEL, PORT, ServerOptions
from orchestrator.servers.queries import Query, RequestError, SilenceError
from orchestrator.system import processes

_TICK, _SECONDS_TO_NOTICE_AN_END, _SECONDS_FOR_A_PROBE = 0.05, 0.3, 5
_SECONDS_OF_NOT_FOUND = 30  # A server may not know its model until it begins to load that.
_BYTES_KEPT, _LAST_LINES = 2**14, 8
_REFUSALS = 401, 403
_STAY = "; `start` must stay in the foreground for as long as the server runs"


class ServerProcess:
    def __init__(self, options: ServerOptions, model: str, folder: Path, ready: Query) -> None:
        assert options.start
        self._port, self._name, self._last_output = _find_free_port(), Path(options.start[0]).name, b""
        fields = {MODEL: model, PORT: self._port}
        argv = [re.sub(r"\{(model|port)\}", lambda match: fields[match[0]], word) for word in options.start]
        with self._open_probe(options) as probe:
            if not isinstance(_try(probe, ready), SilenceError):  # Its answers would be taken for those of ours.
                raise CaseError("load", f"another server answers at {probe.url} already; stop it, or use {PORT}")
        self._began, self.load_ms = time.perf_counter(), 0.0
        self._start(argv, folder)

    def _open_probe(self, options: ServerOptions) -> contextlib.closing[Link]:
        hasty = self.fill_in(options).model_copy(update={"reply_timeout": _SECONDS_FOR_A_PROBE})
        return contextlib.closing(Link(hasty))

    def wait_until_ready(self, options: ServerOptions, ready: Query) -> None:
        """Each case waits for its own model."""
        with self._open_probe(options) as probe:
            self._wait_until_ready(probe, ready)
        self.load_ms = self.load_ms or 1000 * (time.perf_counter() - self._began)

    def fill_in(self, options: ServerOptions) -> ServerOptions:
        return options.model_copy(update={"url": options.url.replace(PORT, self._port)})

    def _start(self, argv: list[str], folder: Path) -> None:
        output, writer = os.pipe()
        try:
            self._process = subprocess.Popen(
                argv,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=writer,
                stderr=writer,
                pass_fds=[output],  # Should we die, printing on its way out then doesn't kill it.
                start_new_session=True,
                preexec_fn=processes.prepare_to_end_with_parent(),
            )
        except (OSError, ValueError) as error:
            os.close(output)
            raise CaseError("load", f"{self._name} can't be started: {error}") from None
        finally:
            os.close(writer)
        self._mark = Path(tempfile.gettempdir(), processes.name_gentle_mark(self._process.pid))
        self._mark.touch()
        self._copier = threading.Thread(target=self._copy_output, args=(output,), daemon=True)
        self._copier.start()

    def _copy_output(self, output: int) -> None:
        with open(output, "rb", buffering=0) as pipe:
            while data := pipe.read(2**16):
                self._last_output = (self._last_output + data)[-_BYTES_KEPT:]
                with contextlib.suppress(OSError):
                    os.write(1, data)

    def _wait_until_ready(self, probe: Link, ready: Query) -> None:
        found_at, told = time.monotonic(), set[int | None]()
        while (error := _try(probe, ready)) is not None:
            self._require_running("before it was ready")
            found_at = found_at if error.status == 404 else time.monotonic()
            if error.status in _REFUSALS or time.monotonic() - found_at > _SECONDS_OF_NOT_FOUND:
                raise CaseError("load", str(error))
            if error.status not in told:
                told.add(error.status)
                print(f"waiting for {self._name}: {error}")
            time.sleep(_TICK)
        self._require_running("before it was ready")

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def require_running(self) -> None:
        self._require_running("during the case", "run")

    def explain_break(self) -> None:
        """A server's connections close a moment before it ends."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_NOTICE_AN_END)
        self.require_running()

    def _require_running(self, when: str, reason: Reason = "load") -> None:
        if (code := self._process.poll()) is None:
            return
        self._copier.join(_SECONDS_TO_NOTICE_AN_END)
        lines = [line for line in self._last_output.decode(errors="replace").splitlines() if line.strip()]
        words = "".join(f"\n  {to_one_line(line, 300)}" for line in lines[-_LAST_LINES:])
        ending = f"the server {self._name} {describe_exit(code)} {when}{_STAY if code == 0 else ''}"
        raise CaseError(reason, f"{ending}. Its last words:{words or ' none'}")

    def end(self) -> None:
        """Ask it to end, since a container's client must pass that on, and then kill all that is left of it."""
        family = []
        with contextlib.suppress(psutil.Error):
            family = psutil.Process(self._process.pid).children(recursive=True) if self.is_running else []
        processes.kill(-self._process.pid, signal.SIGTERM)
        deadline = time.monotonic() + processes.GENTLE_SECONDS
        while (self.is_running or any(map(_is_alive, family))) and time.monotonic() < deadline:
            time.sleep(_TICK)
        processes.kill(-self._process.pid)
        for each in family:
            with contextlib.suppress(psutil.Error):
                each.kill()
        self._process.wait()
        self._mark.unlink(missing_ok=True)
        self._copier.join(_SECONDS_TO_NOTICE_AN_END)


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _try(link: Link, query: Query) -> RequestError | None:
    try:
        link.fetch(query)
    except RequestError as error:
        return error
    return None


def _find_free_port() -> str:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])
