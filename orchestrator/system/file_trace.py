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
import tempfile
import threading
from typing import NamedTuple, Optional

from orchestrator.system import processes


class Opening(NamedTuple):
    path: str
    flags: int  # These are the flags of `os.open`.


class _Abi(NamedTuple):
    architecture: int
    seccomp: int
    calls: dict[int, tuple[int, Optional[int]]]  # A call's number → which arguments are its path and its flags.


# They are openat, openat2, execve, execveat, linkat, renameat and renameat2; on x86-64 also open, link and rename.
_AT, _PLAIN = (1, None), (0, None)
_ABIS = {
    "x86_64": _Abi(
        0xC000003E,
        317,
        {257: (1, 2), 437: _AT, 59: _PLAIN, 322: _AT, 265: _AT, 264: _AT, 316: _AT, 2: (0, 1), 86: _PLAIN, 82: _PLAIN},
    ),
    "aarch64": _Abi(0xC00000B7, 277, {56: (1, 2), 437: _AT, 221: _PLAIN, 281: _AT, 37: _AT, 38: _AT, 276: _AT}),
}
_IO_URING_SETUP = 425  # A ring can open files without a call.
_OLDEST_KERNEL = (5, 8)
_LOAD, _JUMP_IF_EQUAL, _RETURN, _ALLOW, _NOTIFY = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FC00000
_NO_NEW_PRIVILEGES, _SET_FILTER, _KEEP_SPECULATION, _NEW_LISTENER = 38, 1, 4, 8
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CURRENT_FOLDER, _LONGEST_PATH = -100, 4096


class FileTrace:
    """Making one forks. Only the child returns; the parent takes the notes, and then ends as the child did."""

    def __init__(self) -> None:
        self._notes = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._is_on = False
        abi = _ABIS.get(platform.machine())
        kernel = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
        if sys.platform != "linux" or abi is None or kernel < _OLDEST_KERNEL:
            return
        ours, theirs = socket.socketpair()
        if child := processes.fork_guarded_child():
            theirs.close()
            for listener in socket.recv_fds(ours, 1, 1)[1]:
                threading.Thread(target=self._take_notes, args=(listener, abi), daemon=True).start()
            _end_with(processes.outlive(child))
        with ours, theirs:
            if (listener := _install_filter(abi)) >= 0:
                socket.send_fds(theirs, [b"."], [listener])
                os.close(listener)
                self._is_on = True

    def list_openings(self) -> Optional[list[Opening]]:
        """List what was opened or tried so far, in order. Return None if some of that may have gone unseen."""
        notes = self._notes.fileno()
        lines = os.pread(notes, os.fstat(notes).st_size, 0).split(b"\n")[:-1]
        return [Opening(*json.loads(line)) for line in lines] if self._is_on and b"null" not in lines else None

    def _take_notes(self, listener: int, abi: _Abi) -> None:
        try:
            while True:
                with contextlib.suppress(FileNotFoundError, InterruptedError):  # A signal took the caller away.
                    request = fcntl.ioctl(listener, _RECEIVE, bytes(_REQUEST.size))
                    number, pid, _, call, architecture, _, *args = _REQUEST.unpack(request)
                    opening = _read_call(pid, abi.calls.get(call) if architecture == abi.architecture else None, args)
                    self._notes.write(json.dumps(opening).encode() + b"\n")
                    fcntl.ioctl(listener, _SEND, _RESPONSE.pack(number, 0, 0, _CONTINUE))
        finally:
            os.close(listener)  # The calls then fail, where they would otherwise wait for ever.


def _install_filter(abi: _Abi) -> int:
    """Return the descriptor on which this process's calls are announced, or -1 if the system refuses."""
    calls = [*abi.calls, _IO_URING_SETUP]
    steps = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 0, len(calls) + 2, abi.architecture), (_LOAD, 0, 0, 0)]
    steps += [(_JUMP_IF_EQUAL, len(calls) - i, 0, call) for i, call in enumerate(calls)]
    steps += [(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program, libc = struct.pack("HP", len(steps), ctypes.addressof(code)), ctypes.CDLL(None)
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    return int(libc.syscall(abi.seccomp, _SET_FILTER, _KEEP_SPECULATION | _NEW_LISTENER, program))


def _read_call(pid: int, layout: Optional[tuple[int, Optional[int]]], args: list[int]) -> Optional[Opening]:
    """Return what a held call opens, or None if that can't be told."""
    if layout is None:
        return None
    path_at, flags_at = layout
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:  # noqa: PTH123
            path = os.fsdecode(os.pread(memory.fileno(), _LONGEST_PATH, args[path_at]).partition(b"\0")[0])
        if not path.startswith("/"):
            folder = ctypes.c_int(args[0]).value if path_at else _CURRENT_FOLDER
            link = f"/proc/{pid}/cwd" if folder == _CURRENT_FOLDER else f"/proc/{pid}/fd/{folder}"
            path = f"{os.readlink(link)}/{path}"  # noqa: PTH115
    except (OSError, OverflowError):
        return None
    return Opening(path, args[flags_at] if flags_at else os.O_RDONLY)


def _end_with(code: int) -> None:
    if code < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code)
