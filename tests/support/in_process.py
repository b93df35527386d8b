"""Runs the real command in the test's own process, with workers that needn't import the package again.

Imports are most of what a small run costs. Users' code still runs only in workers, and every command gets new ones, so
no test sees what another has loaded. They come from the fork server of `multiprocessing`.
"""

import contextlib
import functools
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

import typer

from orchestrator import cli
from orchestrator.common.masking import get_secrets
from orchestrator.scheduler.worker import process
from orchestrator.system.telemetry import NO_TELEMETRY

import forked_worker

IS_OFF = sys.platform != "linux" or bool(os.environ.get("COLD_STARTS"))
_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["forked_worker", "fork_server"])
_build_parser = functools.cache(typer.main.get_command)  # Building it is half of a small command's own work.


def run_command(words, folder, variables):
    """Run `orchestrator` with these words in that folder, and return what `subprocess.run` would."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        with _redirecting(1, stdout), _redirecting(2, stderr), contextlib.chdir(folder), _restoring_the_process():
            os.environ.update(variables)
            sys.argv = ["orchestrator", *words]
            try:
                with mock.patch.object(typer.main, "get_command", _build_parser):
                    cli.main()
            except SystemExit as ending:
                code = ending.code or 0
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(words, code, stdout.read(), stderr.read())


@contextlib.contextmanager
def _redirecting(number, file):
    name, original = {1: "stdout", 2: "stderr"}[number], os.dup(number)
    os.dup2(file.fileno(), number)
    try:
        with open(number, "w", closefd=False) as stream, mock.patch.object(sys, name, stream):
            yield
            getattr(sys, name).flush()
    finally:
        os.dup2(original, number)
        os.close(original)


@contextlib.contextmanager
def _restoring_the_process():
    """Undo what a command does to a process that it takes for its own."""
    argv, on_sigterm, thresholds = sys.argv, signal.getsignal(signal.SIGTERM), gc.get_threshold()
    children = set(multiprocessing.active_children())
    get_secrets().clear()
    try:
        with mock.patch.dict(os.environ):
            yield
    finally:
        sys.argv = argv
        signal.signal(signal.SIGTERM, on_sigterm)
        gc.set_threshold(*thresholds)
        get_secrets().clear()
        for idle in set(multiprocessing.active_children()) - children:  # A refused command leaves its first worker.
            idle.kill()


@contextlib.contextmanager
def forking_workers():
    """Have this process's workers come from the fork server."""
    if IS_OFF:
        yield
        return
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parent)]))
    # A worker's Python reads these as it starts, so the server must start with them.
    streams = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}
    with mock.patch.dict(os.environ, NO_TELEMETRY | streams, PYTHONPATH=path):
        forkserver.ensure_running()
    with mock.patch.object(process, "start_guardian", _ForkedGuardian):
        yield


class _ForkedGuardian:
    """Offers what a `WorkerProcess` uses of a `subprocess.Popen`."""

    def __init__(self, files, scratch, log, variables):
        copies = [Connection(os.dup(each)) for each in (log, *files)]
        self._process = _SERVER.Process(target=forked_worker.guard, args=(copies, scratch, variables))
        self._process.start()
        self.pid = self._process.pid
        for each in copies:
            each.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self):
        self._process.join()
        return self.returncode
