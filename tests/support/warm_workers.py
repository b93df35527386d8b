"""Has a warm command's workers forked too, where they would execute a new Python and import the package again.

A worker is still the command's own child, in its own session, and runs the same module on the same pipes.
"""

import ctypes
import fcntl
import io
import json
import os
import runpy
import socket
import subprocess
import sys
import threading

_WORKER = [sys.executable, "-P", "-m", "orchestrator.scheduler.worker.guardian"]
_PR_SET_CHILD_SUBREAPER = 36


def install():
    """Call it before the command has done anything: workers are forked from a copy of the process as it is now."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # The copy's orphans become our children.
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if os.fork() == 0:
        ours.close()
        _fork_on_request(theirs)
    theirs.close()
    fork_and_execute, lock = subprocess._fork_exec, threading.Lock()

    def start(argv, *how):
        if argv[: len(_WORKER)] != _WORKER:
            return fork_and_execute(argv, *how)
        _, _, passed, _, variables, stdin, _, _, stdout, _, stderr, _, failures, _, has_own_session, *_ = how
        files = {0: stdin, 1: stdout, 2: stderr} | {each: each for each in passed if each != failures}
        environment = dict(os.fsdecode(each).split("=", 1) for each in variables)
        request = json.dumps([argv[len(_WORKER) :], environment, has_own_session, list(files)])
        with lock:
            socket.send_fds(ours, [request.encode()], list(files.values()))
            return int(ours.recv(16))

    subprocess._fork_exec = start


def _fork_on_request(line):
    while True:
        request, files, *_ = socket.recv_fds(line, 2**20, 16)
        if not request:
            os._exit(0)
        pid, tell_pid = os.pipe()
        if (between := os.fork()) == 0:
            if os.fork() == 0:
                line.close()
                os.close(pid)
                _become_a_worker(*json.loads(request), files, tell_pid)
            os._exit(0)
        for each in (*files, tell_pid):
            os.close(each)
        os.waitpid(between, 0)
        line.send(os.read(pid, 16))
        os.close(pid)


def _become_a_worker(words, environment, has_own_session, numbers, files, tell_pid):
    if has_own_session:
        os.setsid()
    os.write(tell_pid, str(os.getpid()).encode())
    os.close(tell_pid)
    out_of_the_way = [fcntl.fcntl(each, fcntl.F_DUPFD, max(numbers) + 1) for each in files]
    for each in files:
        os.close(each)
    for file, number in zip(out_of_the_way, numbers, strict=True):
        os.dup2(file, number)
        os.close(file)
    os.environ.clear()
    os.environ.update(environment)
    # What a new Python makes of the PYTHONIOENCODING and PYTHONUNBUFFERED that a worker gets.
    for number, name in enumerate(("stdout", "stderr"), 1):
        raw = io.FileIO(number, "w", closefd=False)
        stream = io.TextIOWrapper(raw, *environment["PYTHONIOENCODING"].split(":"), write_through=True)
        vars(sys).update({name: stream, f"__{name}__": stream})
    sys.argv[1:] = words
    runpy.run_module(_WORKER[-1], run_name="__main__", alter_sys=True)
    os._exit(0)
