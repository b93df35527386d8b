"""States what a test needs of its machine. With CI set, a test fails for the lack of it. Otherwise it is skipped."""

import functools
import os
import subprocess

import pytest


def require(is_there, what):
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"it needs {what}")


@functools.cache
def can_mount():
    command = "unshare --map-root-user --mount mount -t tmpfs none ."
    return subprocess.run(command, shell=True, capture_output=True).returncode == 0


def require_mounts():
    require(can_mount(), "mounts of its own, by `unshare`")
