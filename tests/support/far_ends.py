"""Describes real far ends: an old Python with old packages, and a launcher that shares no files."""

import os
import sys
from pathlib import Path

from needs import can_mount, require_mounts

OLD_IR = {"opsets": '"": 17', "ir_version": 8}  # What onnxruntime 1.17 can load.
# Like another machine, it has an empty folder in place of the one that follows these words.
HIDING = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'cd / && mount -t tmpfs none "$0" && exec "$@"']


def hiding(folder):
    """Return a launcher that hides the folder.

    Where nothing can be hidden, the rest of a test is still worth running, but CI must not settle for that.
    """
    if os.environ.get("CI"):
        require_mounts()
    return [*HIDING, str(folder)] if can_mount() else ["env"]


def old(*packages):
    """Return an environment of Python 3.9 with these packages. With no such Python at hand, uv downloads one."""
    return {"python": str(next(Path.home().glob(".pyenv/versions/3.9*/bin/python"), "3.9")), "packages": [*packages]}


def through(ssh, **keys):
    return {"launch": [*ssh, "{command}"], "python": sys.executable, **keys}
