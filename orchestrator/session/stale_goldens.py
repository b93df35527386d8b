"""A case may read a golden that another case records. `record` learns here which cases may have read an old one."""

import contextlib
import ctypes
import functools
import hashlib
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from orchestrator.common.errors import DataError
from orchestrator.plan.dependencies import Place, list_places_read, runs_own_code
from orchestrator.suite.case_template import PlannedCase
from orchestrator.system.fingerprint import hash_contents, hash_facts
from orchestrator.tensors.files import tensor_files

_OPENED, _ONCE = 0x20, 0x80000000
_EVENT = struct.Struct("iIII")


class GoldenReads:
    """The system tells which goldens were opened, but not by which case. Any that runs its own code may have."""

    def __init__(self, cases: list[PlannedCase], goldens: set[str]) -> None:
        self._goldens, self._opened, self._unwatched = goldens, set[str](), set[str]()
        self.stated = {case.id: list_places_read(case.plan, case.encoded) for case in cases}

    @contextlib.contextmanager
    def watch(self) -> Iterator[None]:
        goldens = {str(file): golden for golden in self._goldens for file in _list_files(golden)}
        with contextlib.closing(OpenWatch(goldens)) as watch:
            yield
            self._opened.update(goldens[file] for file in watch.take_opened())
            self._unwatched.update(goldens[file] for file in watch.unwatched)

    def find_readers(
        self, cases: list[PlannedCase], changed: dict[Place, str], *, even_unopened: bool = False
    ) -> list[PlannedCase]:
        """Find the cases that may have read what another has changed. `changed` has each place's writer."""
        may_be_read = self._opened | self._unwatched
        writers: dict[Place, set[str]] = {}
        for (file, key), writer in changed.items():
            real = Path(file).resolve() if even_unopened or file in may_be_read else None
            for place in [(str(real), key), *((str(each), None) for each in (real, *real.parents))] if real else ():
                writers.setdefault(place, set()).add(writer)

        def is_reader(case: PlannedCase) -> bool:
            if runs_own_code(case.plan, case.paths):
                named: list[Place] = [("/", None)]
            else:
                named = [(os.path.realpath(file), key) for file, key in self.stated[case.id] if file]
            return any(writer != case.id for place in named for writer in writers.get(place, ()))

        return list(filter(is_reader, cases)) if writers else []

    def list_opened_unstated(self) -> set[str]:
        """List the goldens that were opened though no case's keys name them, as only a case's own code does."""
        named = {Path(file) for places in self.stated.values() for file, _ in places}
        return {file for file in self._opened if named.isdisjoint((Path(file), *Path(file).parents))}


def _list_files(golden: str) -> list[Path]:
    path = Path(golden)
    return tensor_files.list_tensor_files(path) if path.is_dir() else [path] if path.exists() else []


def hash_places(places: set[Place]) -> dict[Place, str]:
    read_file = functools.cache(tensor_files.read_file)

    def hash_place(file: str, key: str | None) -> str:
        with contextlib.suppress(DataError, KeyError, ValueError):
            if key is not None:
                value = np.asarray(read_file(Path(file))[key].read())
                content = repr(value.tolist()).encode() if value.dtype == object else value.tobytes()
                return hash_facts([value.dtype, value.shape, hashlib.sha256(content).hexdigest()])
        return hash_facts([hash_contents(each) for each in _list_files(file)])

    return {place: hash_place(*place) for place in places}


class OpenWatch:
    """Linux tells which of these files any process opens. Others that take their places are not watched."""

    def __init__(self, files: Iterable[str]) -> None:
        libc = ctypes.CDLL(None)
        self._events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if hasattr(libc, "inotify_init1") else -1
        self._files: dict[int, list[str]] = {}  # A watch → the names of its file. Those under -1 have none.
        for file in files:
            mask = ctypes.c_uint32(_OPENED | _ONCE)
            watch = libc.inotify_add_watch(self._events, os.fsencode(file), mask) if self._events >= 0 else -1
            self._files.setdefault(watch, []).append(file)
        self.unwatched = set(self._files.get(-1, ()))

    def take_opened(self) -> Iterator[str]:
        """Yield the files that were opened since the last call."""
        with contextlib.suppress(BlockingIOError):
            while self._events >= 0:
                for watch, mask, _, _ in _EVENT.iter_unpack(os.read(self._events, 4096 * _EVENT.size)):
                    if watch == -1:  # Events were lost.
                        self.unwatched.update(*self._files.values())
                    elif mask & _OPENED:
                        yield from self._files[watch]

    def close(self) -> None:
        if self._events >= 0:
            os.close(self._events)
