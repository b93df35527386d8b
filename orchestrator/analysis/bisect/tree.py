"""A tree holds one commit at a time, with the checkout's untracked files. The checkout itself is only read."""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from orchestrator.session.provenance.checkout import Checkout
from orchestrator.system.fingerprint import make_stamp

_LINKED_FROM_BYTES = 2**24
_OF_ITS_FILES = r"(filter|lfs)\..*|core\.(autocrlf|eol|symlinks)"  # These settings change what a checkout gets.
_SUBMODULE = "160000"


class Tree:
    def __init__(self, source: Checkout, place: Path, shared: Collection[Path], *, is_built: bool) -> None:
        """The folders in `shared` are linked. So are large read-only files, unless a build might replace them."""
        self._source, self._own, self._shared, self._is_built = source, Checkout(place, None), shared, is_built
        store = source.folder / source.ask("rev-parse", "--git-common-dir") / "lfs"
        settings = [each.replace("\n", "=", 1) for each in source.read_settings(_OF_ITS_FILES)]
        settings = [f"lfs.storage={store}", "core.hooksPath=/dev/null", *settings]
        flags = ["--quiet", "--shared", "--no-checkout", *(f"--config={each}" for each in settings)]
        Checkout(source.folder, None).ask("clone", *flags, "--", str(source.folder), str(place))
        names = filter(None, source.ask("ls-files", "-z", "--others", "--directory").split("\0"))
        self._untracked = [file for name in names for file in self._walk(source.folder / name)]
        self._supplied: dict[Path, tuple[int, ...]] = {}  # An untracked file here → its stamp when it came.

    def check_out(self, commit: str) -> None:
        self._remove_leftovers()
        self._own.ask("checkout", "--quiet", "--force", "--detach", commit, "--")
        for about, _, name in (line.partition("\t") for line in self._own.ask("ls-files", "-z", "--stage").split("\0")):
            if about.startswith(_SUBMODULE) and (self._source.folder / name / ".git").exists():
                shutil.rmtree(place := self._own.folder / name, ignore_errors=True)
                inner = Tree(Checkout(self._source.folder / name), place, self._shared, is_built=self._is_built)
                inner.check_out(about.split()[1])
        for file in self._untracked:
            self._supply(file)

    def _remove_leftovers(self) -> None:
        """Nothing that one commit's build or run has made or changed may reach the next."""
        for name in filter(None, self._own.ask("ls-files", "-z", "--others").split("\0")):
            if name.endswith("/"):
                shutil.rmtree(self._own.folder / name)
            elif self._supplied.get(path := self._own.folder / name) != make_stamp(path.lstat()):
                path.unlink()
                with contextlib.suppress(OSError):
                    os.removedirs(path.parent)

    def _walk(self, path: Path) -> Iterator[Path]:
        if path.name in ("__pycache__", ".git"):
            return
        if path.is_symlink() or path.is_file() or self._is_shared(path):
            yield path
        elif path.is_dir() and os.access(path, os.R_OK):
            is_tied = self._is_built and (path / "CMakeCache.txt").exists()  # A build there would go to the checkout.
            for entry in () if is_tied else path.iterdir():
                yield from self._walk(entry)

    def _is_shared(self, path: Path) -> bool:
        return path in self._shared or any(os.path.exists(path / x) for x in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110

    def _supply(self, file: Path) -> None:
        target = self._own.folder / file.relative_to(self._source.folder)
        if os.path.lexists(target) or target.parent.resolve() != target.parent:  # The commit's own file or link wins.
            return
        with contextlib.suppress(FileNotFoundError, PermissionError, NotADirectoryError, FileExistsError):
            target.parent.mkdir(parents=True, exist_ok=True)
            if file.is_symlink():
                leads_to = str(file.readlink()).replace(f"{self._source.folder}/", f"{self._own.folder}/")
                target.symlink_to(leads_to)
            elif file.is_dir() or (not self._is_built and _is_large_and_read_only(file)):
                target.symlink_to(file)
            else:
                shutil.copy2(file, target)
            self._supplied[target] = make_stamp(target.lstat())


def _is_large_and_read_only(file: Path) -> bool:
    return (status := file.stat()).st_size >= _LINKED_FROM_BYTES and not status.st_mode & 0o222
