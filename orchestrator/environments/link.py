"""The worker starts a far end with one command, sends it the package's code, and then talks to it over pipes."""

import contextlib
import functools
import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
import weakref
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.common.errors import CaseError, Reason, UnavailableError
from orchestrator.common.masking import mask_end, measure_longest_secret
from orchestrator.common.wording import describe_exit, format_innermost_frames, format_mebibytes
from orchestrator.environments.far_end import frames, server, wire
from orchestrator.plan.side_keys import COMMAND, EnvironmentSpec
from orchestrator.system import processes
from orchestrator.system.file_trace import call_untraced

READY = "orchestrator-far-end-is-ready"
# Any Python can run this much. The current folder leaves the path, since a file there must not stand in for a package.
_FIRST_LINE = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "sys.version_info < (3, 9) and sys.exit('Python 3.9 or later is needed, and this is ' + sys.version.split()[0]); "
    "sys.stdin.isatty() and sys.exit('the launcher must not open a terminal; leave out its -t'); "
    f"print('{READY}'); "
    "exec(sys.stdin.buffer.read({size}))"
)
_OF_OUR_OWN_PYTHON = ("PYTHONPATH", "PYTHONHOME")
_LAST_WORDS = 1500
_SECONDS_TO_END = 2
_UNREACHABLE = 255  # The code with which ssh exits when it can't connect.


class Launch(NamedTuple):
    argv: list[str]
    variables: dict[str, str]
    folder: str
    code: bytes  # It goes to standard input, once the far end has printed `READY`.
    advice: str  # It is shown if the far end doesn't answer.
    has_launcher: bool


def plan_launch(spec: EnvironmentSpec, made_python: str | None, folder: str) -> Launch:
    """Plan how to start a far end. `made_python` is the interpreter of its `packages`."""
    boot, package = _pack_code()
    python = made_python or spec.python or ("python3" if spec.launch else sys.executable)
    words = [python, "-u", "-c", _FIRST_LINE.format(size=len(boot)), str(len(package))]
    left_out = _OF_OUR_OWN_PYTHON if spec.has_own_python else ()  # They would put our packages in front of its own.
    inherited = {name: value for name, value in os.environ.items() if name not in left_out}
    if not spec.launch:
        hint = "`python` names a folder; the interpreter in a virtual environment is its bin/python"
        hint = hint if Path(python).is_dir() else ""
        return Launch(words, inherited | spec.variables, folder, boot + package, hint, has_launcher=False)
    if spec.variables:
        words = ["env", *(f"{name}={value}" for name, value in spec.variables.items()), *words]
    advice = ["`packages` are installed on this machine, so another one needs its own `python`"] if made_python else []
    if any(COMMAND in word for word in spec.launch):
        argv = [word.replace(COMMAND, " ".join(map(_quote, words))) for word in spec.launch]
    else:
        argv = [*spec.launch, *words]
        advice.append(f'a launcher must pass standard input on; one that goes through a shell needs "{COMMAND}"')
    return Launch(argv, inherited, folder, boot + package, "; ".join(advice), has_launcher=True)


def _quote(word: str) -> str:
    """Quote a word for a shell, but leave a home folder for the other machine to fill in."""
    return "~/" + shlex.quote(word[2:]) if word.startswith("~/") else shlex.quote(word)


@functools.cache
def _pack_code() -> tuple[bytes, bytes]:
    """Return the boot code and all of the package, since a plugin or a suite's Python may import any of it."""
    package = Path(__file__).parent.parent
    sources = {str(file.relative_to(package.parent)): file.read_text("utf-8") for file in package.rglob("*.py")}
    return sources["orchestrator/environments/far_end/boot.py"].encode(), zlib.compress(json.dumps(sources).encode(), 1)


class EndedError(CaseError):
    """The far end has gone."""

    def __init__(self, reason: Reason, what: str, details: str = "") -> None:
        super().__init__(reason, what + details)
        self.what, self.details = what, details


class _LogRelay:
    """What the launcher and the far end print is passed on to the case's log."""

    def __init__(self, stream: Any) -> None:
        self._tail, self._has_ended_case = b"", threading.Event()
        self._thread = threading.Thread(target=self._pump, args=(stream,), daemon=True)
        self._is_marked = True
        self._thread.start()

    def _pump(self, stream: Any) -> None:
        with stream:
            while data := stream.read1():
                self.add(data)

    def add(self, data: bytes) -> None:
        text = data.replace(server.END_OF_LOG, b"")
        self._tail = (self._tail + text)[-_LAST_WORDS - measure_longest_secret() :]
        with contextlib.suppress(OSError):
            os.write(2, text)
        if text != data or server.END_OF_LOG in self._tail:  # It may come in two parts.
            self._has_ended_case.set()

    def wait_for_end_of_case(self) -> None:
        """Wait for the log's mark. It may come later than the replies, and a launcher may drop it altogether."""
        self._is_marked = self._is_marked and self._has_ended_case.wait(_SECONDS_TO_END)
        self._has_ended_case.clear()

    def forget(self) -> None:
        self._tail = b""

    def read_last_words(self) -> str:
        self._thread.join(_SECONDS_TO_END)
        return mask_end(self._tail, _LAST_WORDS).decode(errors="replace").strip()


class Link:
    def __init__(self, launch: Launch, patience: float | None, serve: Callable[[str, Any], Any]) -> None:
        """Start the far end, which has `patience` seconds to answer. `serve` does what it asks of the worker."""
        self._name, self._serve = launch.argv[0], serve
        self.limits: tuple[float, int] = (0, 0)  # The seconds and the bytes that a call may take.
        self.is_open = True
        self._numbers, self._released = itertools.count(1), list[int]()
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        start: Callable[[], subprocess.Popen[Any]] = functools.partial(
            subprocess.Popen, launch.argv, cwd=launch.folder, env=launch.variables, process_group=0, **pipes
        )
        try:
            self._process = call_untraced(start) if launch.has_launcher else start()
        except OSError as error:
            raise _explain_no_start(launch, error) from None
        assert self._process.stdin is not None
        self._outgoing = self._process.stdin
        self.log = _LogRelay(self._process.stderr)
        frames.widen_pipe(self._outgoing.fileno())
        self.scratch: str = self._greet(launch, patience)

    def _greet(self, launch: Launch, patience: float | None) -> Any:
        """Send the code, and return the far end's temporary folder."""
        giving_up = threading.Timer(patience or 0, processes.kill_family, [self._process.pid])
        if patience:
            giving_up.start()
        was_reached = False
        try:
            with contextlib.suppress(EOFError, BrokenPipeError, frames.GarbledError):  # What it printed says more.
                self._wait_until_ready()
                was_reached = True
                self._outgoing.write(launch.code)
                self._outgoing.flush()
                if "value" in (message := frames.receive(self._process.stdout, wire.allocate, self.log.add)[0]):
                    return message["value"]
            gave_up = giving_up.finished.is_set()
        finally:
            giving_up.cancel()
        code = self.close()
        how = f"gave no answer in {patience:g} s" if gave_up else describe_exit(code)
        said = self.log.read_last_words() or "(it printed nothing)"
        details = f"{self._name} {how}:\n{said}\n{launch.advice}".strip()
        if launch.has_launcher and code == _UNREACHABLE and not (was_reached or gave_up):
            raise UnavailableError(f"its `environment` can't be reached: {details}")
        raise CaseError("timeout" if gave_up else "load", f"its `environment` didn't start: {details}")

    def _wait_until_ready(self) -> None:
        """Wait before sending our code, which a terminal would echo all over its own complaint."""
        for line in self._process.stdout or ():
            if line.rstrip().endswith(ready := READY.encode()):
                self.log.add(line.rpartition(ready)[0])
                return
            self.log.add(line)
        raise EOFError

    def number_handle(self, handle: wire.Handle) -> int:
        """Give a handle its number. What the far end holds under it is released once the handle has gone."""
        weakref.finalize(handle, self._released.append, number := next(self._numbers))
        return number

    def call(self, function: Any, args: tuple[Any, ...], hold_as: int = 0) -> Any:
        """Call a function at the far end, and return its value or a `Failure`."""
        encoded, buffers = wire.encode(args)
        released = [self._released.pop() for _ in range(len(self._released))]
        self.log.forget()
        request = {"call": wire.qualify_name(function), "args": encoded, "hold_as": hold_as, "released": released}
        reply, buffers = self._exchange(request, buffers)
        while "ask" in reply:
            try:
                answer = self._serve(reply["ask"], wire.decode(reply["args"], buffers, _refuse_handle))
                encoded, buffers = wire.encode(answer)
            except Exception as error:
                encoded, buffers = wire.encode(wire.Failure.from_error(error))
            reply, buffers = self._exchange({"value": encoded}, buffers)
        return wire.decode(reply["value"], buffers, _refuse_handle)

    def _exchange(self, message: dict[str, Any], buffers: list[Any]) -> tuple[dict[str, Any], list[Any]]:
        if not self.is_open:
            raise EndedError("crash", "the connection to its `environment` has ended")
        try:
            with contextlib.suppress(BrokenPipeError):  # It may have said why it ended.
                frames.send(self._outgoing, message | {"limits": self.limits}, buffers)
            reply, buffers = frames.receive(self._process.stdout, wire.allocate, self.log.add)
        except EOFError:
            how = f"{self._name} {describe_exit(self.close())}"
            raise self._explain_end(f"the connection to its `environment` was cut ({how})") from None
        except frames.GarbledError:
            raise self._explain_end(f"something that {self._name} started wrote into the far end's stream") from None
        except BaseException:  # Half a message is on its way.
            self.close()
            raise
        if not (obituary := reply.get("ended")):
            return reply, buffers
        if used := obituary.get("used_bytes"):
            self.close()
            cap = format_mebibytes(self.limits[1])
            raise EndedError("memory", f"it used {format_mebibytes(used)}, past the cap of {cap}")
        raise self._explain_end(f"the process in its `environment` {describe_exit(obituary['exit_code'])}")

    def _explain_end(self, what: str) -> EndedError:
        self.close()
        said = self.log.read_last_words()
        return EndedError("crash", what, format_innermost_frames(said) or (said and f":\n{said}"))

    def cut(self) -> None:
        """Close the pipe, so that the far end ends by itself. A signal's handler may call this in mid-write."""
        if self.is_open:
            self.is_open = False
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._outgoing.fileno(), inheritable=False)

    def close(self) -> int:
        """End the far end, and return the launcher's exit code."""
        self.cut()
        if self._process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_SECONDS_TO_END)
            processes.kill(-self._process.pid)
            for stream in filter(None, (self._process.stdin, self._process.stdout)):
                stream.close()
        return self._process.wait()


def _explain_no_start(launch: Launch, error: OSError) -> CaseError:
    """Say why the launch didn't start. Only a program that is absent may be there on another machine."""
    name = launch.argv[0]
    text, place = f"its `environment` can't be started: {name}: {error.strerror}", Path(launch.folder, name)
    if place.is_dir():
        return CaseError("load", f"{text}\n{launch.advice}".strip())
    if shutil.which(place if "/" in name else name, os.F_OK, launch.variables.get("PATH")):
        return CaseError("load", f"{text}; it must be executable, and a script's first line must name an interpreter")
    if " " in name and shutil.which(name.split()[0]):
        return CaseError("load", f"{text}; each argument is an item of its own")
    return UnavailableError(text) if isinstance(error, FileNotFoundError) else CaseError("load", text)


def _refuse_handle(number: int) -> None:
    raise CaseError("run", "a far end sent a handle, which only a worker has")
