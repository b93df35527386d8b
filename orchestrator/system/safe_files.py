"""A user's file is changed so that it is never half written, and no other process's change is lost."""

import contextlib
import ctypes
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

HALF_REPLACED = ".half-replaced"  # While this file lies in a folder, some of the others are old and some new.
_WORKING_FOLDER, _EXCHANGE = -100, 2
_LONGEST_STEM = 240  # A file's name may have 255 bytes.


class Rewrite:
    """New contents are written as drafts, which then take their files' places."""

    def __init__(self, staging: Path) -> None:
        self._staging = staging
        self._drafts: dict[Path, tuple[Path, int]] = {}

    def start_draft(self, path: Path) -> Path:
        """Return where to write what `path` is to hold. The draft has the same name."""
        draft = self._staging / path.name
        draft.touch()
        self._drafts[path] = draft, (path if path.exists() else draft).stat().st_mode
        return draft

    def commit(self) -> None:
        for draft, mode in self._drafts.values():
            draft.chmod(mode)
        self._put_in_place()

    def _put_in_place(self) -> None:
        for path, (draft, _) in self._drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(draft, path.resolve())  # A link stays a link.


class FolderRewrite(Rewrite):
    """The files of one folder change in one step or, where the system can't do that, under a mark."""

    def _put_in_place(self) -> None:
        folder = next(iter(self._drafts)).parent.resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if not self._exchange_with(folder):
            (folder / HALF_REPLACED).touch()
            super()._put_in_place()
            (folder / HALF_REPLACED).unlink()

    def _exchange_with(self, folder: Path) -> bool:
        """A folder that holds anything else stays where it is, since others may be at work in it."""
        libc, names = ctypes.CDLL(None), {path.name for path in self._drafts}
        holds_more = any(each.is_symlink() or each.name not in names for each in folder.iterdir())
        if holds_more or folder == Path.cwd() or not hasattr(libc, "renameat2"):
            return False
        shutil.copymode(folder, self._staging)
        return not libc.renameat2(_WORKING_FOLDER, bytes(self._staging), _WORKING_FOLDER, bytes(folder), _EXCHANGE)


@contextlib.contextmanager
def rewriting(target: Path, kind: type[Rewrite] = Rewrite) -> Iterator[Rewrite]:
    """Wait for others who rewrite `target`, a file or a folder. Read it within the block, not before."""
    staging = _locate_staging(target)
    with _hold_lock(staging):
        rewrite = kind(Path(tempfile.mkdtemp(dir=staging)))  # A process that was killed may have left its drafts.
        yield rewrite
        rewrite.commit()


def remove_drafts(target: Path) -> None:
    """Remove the drafts of a process that was killed while it rewrote `target`."""
    if os.path.isdir(staging := _locate_staging(target)):  # noqa: PTH112 (this one never raises)
        with _hold_lock(staging):
            pass


def _locate_staging(target: Path) -> Path:
    real = Path(os.path.realpath(target))
    return real.with_name(f".{os.fsdecode(os.fsencode(real.name)[:_LONGEST_STEM])}.draft")


@contextlib.contextmanager
def _hold_lock(staging: Path) -> Iterator[None]:
    """Lock the folder of drafts itself, so that no lock file stays behind among the user's own."""
    while (fd := _try_lock(staging)) is None:
        pass
    try:
        yield
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        os.close(fd)


def _try_lock(staging: Path) -> int | None:
    """Return the locked descriptor, or None if the last holder removed the folder in the meantime."""
    staging.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        staging.mkdir()
    try:
        fd = os.open(staging, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        if staging.is_symlink():
            raise
        return None
    with contextlib.suppress(OSError):  # Some file systems have no locks.
        fcntl.flock(fd, fcntl.LOCK_EX)
    with contextlib.suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(fd), staging.stat()):
            return fd
    os.close(fd)
    return None
