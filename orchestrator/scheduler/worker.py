"""A worker's loop: read a task, do it, reply. Frameworks and users' code load only here."""

import contextlib
import ctypes
import errno
import faulthandler
import gc
import importlib
import os
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

import numpy as np

from orchestrator.errors import CaseError, Reason, describe
from orchestrator.execution import memory, verdict
from orchestrator.execution.job import Job
from orchestrator.execution.task import Board, Outcome, Task
from orchestrator.wording import mebibytes, printable, shorten

_LONGEST_MESSAGE = 4000


def serve(tasks: int, replies: int, board_fd: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # Shows where a hang is, even in native code.
    board, libc, pid = Board(board_fd), ctypes.CDLL(None), os.getpid()
    folder = Path.cwd()
    gc.freeze()  # What is imported stays, so collections needn't walk it.
    with open(tasks, "rb") as incoming, open(replies, "wb") as outgoing:
        for line in incoming:
            with np.errstate():  # What one case changes here must not trip the next.
                outcome = perform(Task.from_json(line), board)
            _restore_streams()
            with contextlib.suppress(OSError):
                os.chdir(folder)
            if os.getpid() != pid:  # A model forked, and its child came back here.
                os._exit(0)
            libc.fflush(None)  # What C code printed belongs in this case's log.
            outgoing.write(outcome.to_json() + b"\n")
            outgoing.flush()


def _restore_streams() -> None:
    for name, fd in (("stdout", 1), ("stderr", 2)):
        if getattr(getattr(sys, name), "closed", False):
            setattr(sys, name, open(fd, "w", 1, "utf-8", "backslashreplace", closefd=False))  # noqa: SIM115


def perform(task: Task, board: Board) -> Outcome:
    started = time.perf_counter()
    job = Job(task, board)
    outcome, result = Outcome(job.result), job.result
    watch_peak = task.memory is not None and memory.forget_peak()
    try:
        module, _, function = task.handler.partition(":")
        handler = (
            verdict.judge_case if module == verdict.__name__ else getattr(importlib.import_module(module), function)
        )
        outcome.payload = handler(job)
        if watch_peak and task.memory and (peak := memory.peak_bytes()) > task.memory:  # Too brief for polling to see.
            raise CaseError("memory", f"it used {mebibytes(peak)}, past the cap of {mebibytes(task.memory)}")
    except BaseException as error:  # SystemExit too: a model's sys.exit(0) is no pass.
        result.status, result.checks = "error", []
        result.reason, result.message = _blame(error, job)
    result.message = printable(shorten(result.message, _LONGEST_MESSAGE))
    result.warnings = [printable(shorten(each, _LONGEST_MESSAGE)) for each in result.warnings]
    result.seconds = time.perf_counter() - started
    return outcome


def _blame(error: BaseException, job: Job) -> tuple[Reason, str]:
    foreign = error.__cause__ if isinstance(error, CaseError) else error
    if foreign is not None:
        with contextlib.suppress(OSError, ValueError):
            traceback.print_exception(foreign, file=sys.__stderr__)
    if isinstance(error, CaseError):
        return error.reason, f"the reference: {error}" if job.stage.endswith("reference") else str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return job.reason, f"the disk is full ({job.stage})"
    return "memory" if isinstance(error, MemoryError) else job.reason, f"{job.stage}: {describe(error)}"
