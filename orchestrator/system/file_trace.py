"""Linux can report each file that a process or its descendants open, whether Python does it or native code.

A seccomp filter holds each such call until the parent has noted it. That needs no privilege and no compiler.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import platform
import re
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple, Optional, TypeVar

from orchestrator.system import processes
from orchestrator.system.fingerprint import Stamp, read_stamp

Action = Literal["open", "run", "look", "follow", "connect", "unknown"]
T = TypeVar("T")


class Traced(NamedTuple):
    """This is a call that was made or tried."""

    action: Action
    path: str = ""  # A connection over a network has none.
    flags: int = os.O_RDONLY  # These are the flags of `os.open`.
    pid: int = 0
    stamp: Stamp = None  # This is how the file was just before.


class _Call(NamedTuple):
    action: Action
    path_at: int  # These say which of its arguments are which.
    flags_at: Optional[int] = None
    is_frequent: bool = False  # It is held only if it names no folder to start from, so a caller can opt out.


class _Abi(NamedTuple):
    architecture: int
    seccomp: int
    calls: dict[int, _Call]


# Each call has its numbers on x86-64 and on ARM64, which lacks the older ones.
_CALLS = {
    "openat": (257, 56, _Call("open", 1, 2)),
    "openat2": (437, 437, _Call("open", 1)),
    "linkat": (265, 37, _Call("open", 1)),
    "renameat": (264, 38, _Call("open", 1)),
    "renameat2": (316, 276, _Call("open", 1)),
    "execve": (59, 221, _Call("run", 0)),
    "execveat": (322, 281, _Call("run", 1)),
    "faccessat": (269, 48, _Call("look", 1)),
    "faccessat2": (439, 439, _Call("look", 1)),
    "newfstatat": (262, 79, _Call("look", 1, is_frequent=True)),
    "statx": (332, 291, _Call("look", 1, is_frequent=True)),
    "readlinkat": (267, 78, _Call("follow", 1, is_frequent=True)),
    "connect": (42, 203, _Call("connect", 1)),
    "open": (2, 0, _Call("open", 0, 1)),
    "link": (86, 0, _Call("open", 0)),
    "rename": (82, 0, _Call("open", 0)),
    "access": (21, 0, _Call("look", 0)),
    "stat": (4, 0, _Call("look", 0)),
    "lstat": (6, 0, _Call("look", 0)),
    "readlink": (89, 0, _Call("follow", 0)),
}
_ABIS = {
    "x86_64": _Abi(0xC000003E, 317, {number: call for number, _, call in _CALLS.values()}),
    "aarch64": _Abi(0xC00000B7, 277, {number: call for _, number, call in _CALLS.values() if number}),
}
_IO_URING_SETUP = 425  # A ring can open files without a call.
_OLDEST_KERNEL = (5, 8)
_LOAD, _JUMP_IF_EQUAL, _RETURN, _ALLOW, _NOTIFY = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FC00000
_NO_NEW_PRIVILEGES, _SET_FILTER, _KEEP_SPECULATION, _NEW_LISTENER = 38, 1, 4, 8
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_SET_FLAGS, _WAKE_IN_TURN = 0x40082104, 1
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CURRENT_FOLDER, _LONGEST_PATH = -100, 4096
_IN_A_LIBRARY = re.compile(r".*?/(site|dist)-packages/[^/]+/")
_OF_A_LOCAL_SOCKET = struct.pack("H", socket.AF_UNIX)
_untraced: Optional[ThreadPoolExecutor] = None  # Its thread is older than the filter, which holds only for later ones.


def call_untraced(function: Callable[..., T], *args: Any, **options: Any) -> T:
    """Start a program that may need `sudo`, or a trace of its own. Neither works under this process's trace."""
    return _untraced.submit(function, *args, **options).result() if _untraced else function(*args, **options)


class FileTrace:
    """Making one forks. Only the child returns; the parent takes the notes, and then ends as the child did."""

    def __init__(self, actions: Collection[Action] = ("open", "run", "look", "follow", "connect")) -> None:
        global _untraced
        self.is_on, self._taken = False, 0
        abi = _ABIS.get(platform.machine())
        kernel = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
        if sys.platform != "linux" or abi is None or kernel < _OLDEST_KERNEL:
            return
        abi = abi._replace(calls={number: call for number, call in abi.calls.items() if call.action in actions})
        self._notes = os.memfd_create("notes")  # A full disk must not cost one.
        ours, theirs = socket.socketpair()
        if child := processes.fork_guarded_child():
            theirs.close()
            for listener in socket.recv_fds(ours, 1, 1)[1]:
                threading.Thread(target=self._take_notes, args=(listener, abi), daemon=True).start()
            _end_with(processes.outlive(child))
        _untraced = ThreadPoolExecutor(1)
        _untraced.submit(int).result()
        with ours, theirs:
            if (listener := _install_filter(abi)) >= 0:
                socket.send_fds(theirs, [b"."], [listener])
                os.close(listener)
                self.is_on = True

    def take_calls(self) -> list[Traced]:
        """Return the calls since this was last asked, in order."""
        if not (self.is_on and (size := os.fstat(self._notes).st_size - self._taken)):
            return []
        *lines, unfinished = os.pread(self._notes, size, self._taken).split(b"\n")
        self._taken += size - len(unfinished)
        notes = json.loads(b"[%b]" % b",".join(lines))
        return [Traced(action, path, flags, pid, stamp and tuple(stamp)) for action, path, flags, pid, stamp in notes]

    def _take_notes(self, listener: int, abi: _Abi) -> None:
        noted: set[Optional[str]] = set()
        with contextlib.suppress(OSError):  # From Linux 6.6, the two can take turns on one core, which is far quicker.
            fcntl.ioctl(listener, _SET_FLAGS, _WAKE_IN_TURN)
        try:
            while True:
                with contextlib.suppress(FileNotFoundError, InterruptedError):  # A signal took the caller away.
                    request = fcntl.ioctl(listener, _RECEIVE, bytes(_REQUEST.size))
                    number, pid, _, call, architecture, _, *args = _REQUEST.unpack(request)
                    traced = _read_call(pid, abi.calls.get(call) if architecture == abi.architecture else None, args)
                    if (gist := _sum_up(traced)) is None or gist not in noted:
                        os.write(self._notes, json.dumps([*traced[:-1], read_stamp(traced.path)]).encode() + b"\n")
                        noted.add(gist)
                    fcntl.ioctl(listener, _SEND, _RESPONSE.pack(number, 0, 0, _CONTINUE))
        finally:
            os.close(listener)  # The calls then fail, where they would otherwise wait for ever.


def _install_filter(abi: _Abi) -> int:
    """Return the descriptor on which this process's calls are announced, or -1 if the system refuses."""
    calls = [*abi.calls, _IO_URING_SETUP]
    frequent = {number for number, call in abi.calls.items() if call.is_frequent}
    # A jump counts the steps that it leaves out. The last five allow, load the first argument, test it, allow and hold.
    steps = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 0, len(calls) + 5, abi.architecture), (_LOAD, 0, 0, 0)]
    steps += [(_JUMP_IF_EQUAL, len(calls) - i + 3 * (x not in frequent), 0, x) for i, x in enumerate(calls)]
    steps += [(_RETURN, 0, 0, _ALLOW), (_LOAD, 0, 0, 16), (_JUMP_IF_EQUAL, 1, 0, _CURRENT_FOLDER % 2**32)]
    steps += [(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program, libc = struct.pack("HP", len(steps), ctypes.addressof(code)), ctypes.CDLL(None)
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    return int(libc.syscall(abi.seccomp, _SET_FILTER, _KEEP_SPECULATION | _NEW_LISTENER, program))


def _read_call(pid: int, call: Optional[_Call], args: list[int]) -> Traced:
    if call is None:
        return Traced("unknown")
    try:
        memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        try:
            named = os.pread(memory, _LONGEST_PATH, args[call.path_at])
        finally:
            os.close(memory)
        if call.action == "connect":
            local = named[len(_OF_A_LOCAL_SOCKET) : args[2]] if named.startswith(_OF_A_LOCAL_SOCKET) else b""
            return Traced("connect", os.fsdecode(local.strip(b"\0").partition(b"\0")[0]))
        path = os.fsdecode(named.partition(b"\0")[0])
        if not path.startswith("/"):
            folder = ctypes.c_int(args[0]).value if call.path_at else _CURRENT_FOLDER
            link = f"/proc/{pid}/cwd" if folder == _CURRENT_FOLDER else f"/proc/{pid}/fd/{folder}"
            path = f"{os.readlink(link)}/{path}"  # noqa: PTH115
    except (OSError, OverflowError):
        return Traced("unknown")
    return Traced(call.action, path, args[call.flags_at] if call.flags_at else os.O_RDONLY, pid)


def _sum_up(traced: Traced) -> Optional[str]:
    """Return the library that a call reads, if that is all there is to say. An import reads thousands of its files."""
    is_plain = traced.action != "run" and ".so" not in traced.path and "/../" not in traced.path
    match = _IN_A_LIBRARY.match(traced.path) if is_plain else None
    return match and f"{traced.pid} {traced.flags} {match[0]}"


def _end_with(code: int) -> None:
    if code < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code)
