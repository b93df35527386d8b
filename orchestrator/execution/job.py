"""A job is a task in a worker's hands: its plan, the stage that it is at, and its findings so far."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from os.path import normpath
from pathlib import Path
from typing import Literal

import numpy as np

from orchestrator.common.dtypes import Array, Values, holds_nan
from orchestrator.common.errors import CaseError, Reason, describe, find_shortage
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import shorten, to_printable
from orchestrator.execution.stage_memory import Clock, StageMemory
from orchestrator.execution.task import Task
from orchestrator.model_files import hub
from orchestrator.model_files.builds import Builder, Built
from orchestrator.plan.encoding import decode
from orchestrator.plan.plans import Plan
from orchestrator.receipts.watch import Unwatched
from orchestrator.records.findings import Fault, Findings, NanPlace, NanSighting, Receipt
from orchestrator.specs.models import BuildSpec
from orchestrator.specs.paths import find_local_file, is_on_hub
from orchestrator.system import float_mode
from orchestrator.system.fingerprint import hash_contents
from orchestrator.user_code.imported_code import ImportedCode
from orchestrator.user_code.imports import IMPORTER

Role = Literal["model", "reference", "variant"]
_LONGEST_MESSAGE = 4000


class Reads:
    """A job notes here what it really reads. `plan/dependencies.py` has what its plan states."""

    def __init__(self) -> None:
        self.sides: dict[str, tuple[dict[str, str], str]] = {}  # A role → its own files' digests, and its hub commit.
        self.imports_elsewhere: dict[str, ImportedCode] = {}  # A file that ran in another process → what it imported.

    def make_receipt(self, task: Task) -> Receipt | None:
        """Return the receipt of a job that has closed, or None if it loaded no model and ran no code."""
        imports = IMPORTER.take_imported_code() | self.imports_elsewhere
        if not (self.sides or imports):
            return None
        sides, files = {}, dict[str, str]()
        for role, (sources, commit) in self.sides.items():
            # A file that the side wrote, such as a log that `argv` names, is none of its sources.
            unchanged = {path: digest for path, digest in sources.items() if hash_contents(path) == digest}
            sides[role] = "".join([*unchanged.values(), commit])
            files |= unchanged
        for code in imports.values() if task.lists_contents else ():
            files |= code.files
        digests = {normpath(file.removeprefix(task.mirror)): x.digest for file, x in imports.items() if x.digest}
        return Receipt(sides, digests, files if task.lists_contents else {})


class Job:
    def __init__(self, task: Task, stages: StageMemory, watch: Unwatched | None = None) -> None:
        self.watch = watch or Unwatched()
        self.task, self._stages, self._pid = task, stages, os.getpid()
        self.findings, self.reads, self.journal = Findings(), Reads(), stages.journal
        # An encoder-decoder's configs lie here. A temporary model that stands in for it later has none of its own.
        self.homes: dict[str, list[str]] = {}
        self.journal.begin(task.journal)
        self.on_close: list[Callable[[], None]] = []
        self.after_close: list[Callable[[], None]] = []  # These end the hosts, which the sides need until then.
        self._float_modes: dict[Role | None, bytes] = {}  # The key None stands for code of no side.
        self._float_owner: Role | None = None
        self.done = self.total = self._setups = 0
        self.enter("reading the case", "data")
        self.plan = decode(task.plan)

    def enter(self, stage: str, reason: Reason, role: Role | None = None, clock: Clock = Clock.CASE) -> None:
        """Say what is going on, and so what an exception from here on is put down to, and which side."""
        self.stage, self.reason, self.role, self.clock = stage, reason, role, clock
        owner = role if reason in ("load", "run") else None
        if self._float_modes or not float_mode.is_standard():
            self._hand_float_mode_to(owner)
        self._float_owner = owner
        self._stages.write(stage, clock, self._pid, self._setups, self.done, self.total)

    def blame(self, error: BaseException) -> Fault:
        """Put an exception down to the stage, and to the side, that the job is at."""
        if isinstance(error, CaseError):
            reason, message = error.reason, f"the reference: {error}" if self.role == "reference" else str(error)
        elif shortage := find_shortage(error):
            reason, message = self.reason, f"{shortage} ({self.stage})"
        else:
            reason = "memory" if isinstance(error, MemoryError) else self.reason
            message = f"{self.stage}: {describe(error)}"
        return Fault(reason, to_printable(shorten(message, _LONGEST_MESSAGE)))

    def _hand_float_mode_to(self, owner: Role | None) -> None:
        """A side keeps the mode that it set, and all else is computed in the standard one."""
        if (mode := float_mode.take()) is not None:
            self._float_modes[self._float_owner] = mode
            # It may be set only once in a process, or be left in a pool of threads.
            self.findings.changed_its_worker = True
        self._float_owner = owner
        float_mode.restore(owner and self._float_modes.get(owner))

    @contextlib.contextmanager
    def setting_findings_aside(self) -> Iterator[Findings]:
        """What is found within the block isn't held against the case."""
        kept, self.findings = self.findings, Findings()
        try:
            yield self.findings
        finally:
            kept.changed_its_worker |= self.findings.changed_its_worker
            self.findings = kept

    @contextlib.contextmanager
    def following(self, plan: Plan) -> Iterator[Findings]:
        """Within the block it is a job of another plan, with findings of its own. Its sides are closed at the end."""
        kept, self.plan, self.on_close = (self.plan, self.on_close), plan, []
        try:
            with self.setting_findings_aside() as findings:
                try:
                    yield findings
                finally:
                    _call_all(self.on_close)
        finally:
            self.plan, self.on_close = kept

    def look_for_nan(self, outputs: Values, place: NanPlace, is_reference: bool, group: int | None = None) -> None:
        """Note NaN in outputs that no check will see."""
        for name, value in outputs.items():
            names = self.plan.list_names(name, is_the_references=is_reference)
            if not self.plan.leaves_unchecked(*names) and holds_nan(value):
                self.findings.see_nan(NanSighting(name, place, self.plan.lets_nan_match(*names), group, is_reference))

    def look_for_nan_by_token(self, outputs: Values, real: Array | None, place: NanPlace, is_reference: bool) -> None:
        """Do the same, but in an output with a vector for each token, NaN in the padding is only left out."""
        for name, value in outputs.items():
            shape = value.shape if isinstance(value, np.ndarray) else ()
            if real is None or len(shape) < 3 or shape[:2] != real.shape:
                self.look_for_nan({name: value}, place, is_reference)
            elif holds_nan(value):
                self.look_for_nan({name: value[real]}, place, is_reference)
                self.look_for_nan({name: value[~real]}, "left out", is_reference)

    def close(self) -> None:
        actions, self.on_close, self.after_close = [*self.on_close, *self.after_close], [], []
        _call_all(actions)
        self._hand_float_mode_to(None)

    def _begin_setup(self, stage: str, reason: Reason) -> None:
        self._setups += 1
        self.enter(stage, reason, self.role, Clock.SETUP)

    @contextlib.contextmanager
    def setting_up(self, stage: str, reason: Reason) -> Iterator[None]:
        """Enter a download or a build, which doesn't count against the case's own limits."""
        with self.resuming(), self.watch.pausing():
            self._begin_setup(stage, reason)
            yield

    @contextlib.contextmanager
    def resuming(self) -> Iterator[None]:
        """Go back to this stage after the block, unless that raises."""
        resume = self.stage, self.reason, self.role, self.clock
        yield
        self.enter(*resume)

    @contextlib.contextmanager
    def _downloading(self, reason: Reason) -> Iterator[None]:
        with self.setting_up("downloading", reason):
            yield
            if self.task.is_watched:  # The user's code could go on with that connection unseen.
                hub.close_connections()

    def fetch(self, path: str, reason: Reason = "data") -> Path:
        """Return a file's path, after downloading it if it is on the hub."""
        if not is_on_hub(path):
            return Path(path)
        file = hub.HubFile.parse(path)
        with self._downloading(reason):
            return hub.download(file, self.get_commit(file, reason), reason)

    def fetch_if_there(self, path: str, reason: Reason = "data") -> Path | None:
        if not is_on_hub(path):
            return find_local_file(path)
        file = hub.HubFile.parse(path)
        with self._downloading(reason):
            return hub.download_if_there(file, self.get_commit(file, reason), reason)

    def get_commit(self, file: hub.HubFile, reason: Reason = "load") -> str:
        if not file.can_move:
            return file.revision
        fault = self.task.unresolved.get(file.url)
        if not fault and file.branch not in self.task.commits:  # It lies beside what couldn't be resolved.
            fault = next(x for url, x in self.task.unresolved.items() if hub.HubFile.parse(url).branch == file.branch)
        if fault:
            raise CaseError(reason if fault.reason == "load" else fault.reason or reason, fault.message)
        commit = self.task.commits[file.branch]
        if hub.is_offline():
            text = f"{file.branch} is the cached commit {commit[:12]}, which may be out of date: HF_HUB_OFFLINE is set"
            self.findings.notice(Notice(text, Code.CACHED_REVISION))
        return commit

    def build(self, spec: BuildSpec) -> Built:
        begin = functools.partial(self._begin_setup, "building", "load")
        builder = Builder(
            self.fetch, begin, self.findings.notice, self.task.run_id, self.task.mirror, self.watch.variables
        )
        with self.setting_up("building", "load"):
            built = builder.build(spec)
        self.watch.add_build(built.fingerprint, built.variables, is_complete=built.only_for_run is None)
        return built


def _call_all(actions: Sequence[Callable[[], object]]) -> None:
    """Call each in turn, even after one has raised."""
    with contextlib.ExitStack() as stack:
        for action in reversed(actions):
            stack.callback(action)
