"""A process that runs models, whether a worker or a far end, does these chores at its start and after each case."""

import contextlib
import ctypes
import faulthandler
import os
import resource
import signal
import sys
import traceback
from pathlib import Path

import numpy as np

from orchestrator.common.errors import CaseError
from orchestrator.system.telemetry import block_openvino_telemetry


def log_foreign_traceback(error: BaseException) -> None:
    """Log where someone else's code raised. Our own errors say enough without a traceback."""
    if (foreign := error.__cause__ if isinstance(error, CaseError) else error) is not None:
        with contextlib.suppress(OSError, ValueError):
            traceback.print_exception(type(foreign), foreign, foreign.__traceback__, file=sys.__stderr__)


class Housekeeping:
    def __init__(self) -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
        block_openvino_telemetry()
        faulthandler.enable()
        has_handler = callable(signal.getsignal(signal.SIGUSR1))
        faulthandler.register(signal.SIGUSR1, chain=has_handler)  # Shows where a hang is, even in native code.
        self._libc, self._pid, self._numpy_errors = ctypes.CDLL(None), os.getpid(), np.geterr()

    def end_if_forked(self) -> None:
        """End a child that a model forked, if it has come back to our code."""
        if os.getpid() != self._pid:
            os._exit(0)

    def tidy_up(self, folder: Path) -> None:
        """Undo what one case changed, so that it can't trip the next."""
        np.seterr(**self._numpy_errors)
        for name, fd in (("stdout", 1), ("stderr", 2)):
            if getattr(getattr(sys, name), "closed", False):
                setattr(sys, name, open(fd, "w", 1, "utf-8", "backslashreplace", closefd=False))  # noqa: SIM115
        with contextlib.suppress(OSError):
            os.chdir(folder)
        self._libc.fflush(None)  # What C code printed belongs in this case's log.
