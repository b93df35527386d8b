"""Turns a child of the fork server of `in_process` into a worker."""

import multiprocessing
import os
import sys
import tempfile

from orchestrator.scheduler.worker import guardian

_LIBRARY_PATH = [each for each in sys.path if each not in ("", *os.environ.get("PYTHONPATH", "").split(os.pathsep))]


def guard(connections, scratch, variables):
    """Give this process what `start_guardian` gives a new one, and run the guardian in it."""
    assert "fork_server" in sys.modules, "the server says nothing of an import that fails"
    os.setsid()
    log, *files = (each.fileno() for each in connections)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = None
    multiprocessing.set_start_method(None, force=True)
    sys.path[:] = [*filter(None, variables.get("PYTHONPATH", "").split(os.pathsep)), *_LIBRARY_PATH]
    sys.argv[1:] = [*map(str, files), scratch]
    guardian.main()
