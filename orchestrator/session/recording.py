"""`record` decides here which goldens are to be written, and by which case."""

import tempfile
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator import verdict
from orchestrator.execution.recording import RecordCase
from orchestrator.execution.task import Task
from orchestrator.execution.work import Outcome
from orchestrator.plan.dependencies import Place
from orchestrator.scheduler.interrupts import stop_on_signals
from orchestrator.scheduler.pool import WorkerPool
from orchestrator.scheduler.tasks import build_task
from orchestrator.session.golden_claims import GoldenClaims
from orchestrator.session.recorded_parts import RecordedParts
from orchestrator.session.stale_goldens import GoldenReads, hash_places
from orchestrator.suite.case_template import PlannedCase
from orchestrator.suite.loader import Suite
from orchestrator.system.machine import count_usable_cores
from orchestrator.system.safe_files import remove_drafts

_Order = tuple[RecordCase, Task]
_Outcome = Outcome[list[str]]
# Each merge rewrites a whole file. So after the first second, merges may only slow the cases down so much.
_FREE_SECONDS, _MOST_SLOWDOWN = 1.0, 1.1
_UNSETTLED = (
    "its outputs change each time, and a case's code reads {}, which is being recorded; "
    "record each case by itself, with -k"
)


@dataclass
class Recorded:
    written: dict[Path, PlannedCase] = field(default_factory=dict)  # Each has the last case that wrote to it.
    kept: set[str] = field(default_factory=set)
    errors: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # These couldn't be recorded, as the suite expects.


def record_cases(suite: Suite, cases: list[PlannedCase], pool: WorkerPool, *, force: bool) -> Recorded:
    cases = [case for case in cases if case.plan.sides]
    recorder = _Recorder(cases, pool, GoldenClaims(cases, suite.cases, force=force))
    try:
        recorder.record_each_place(recorder.cases)
        recorder.retry_failed_readers()
        recorder.record_readers_again()
        recorder.done.errors |= recorder.claims.explain_unmet()
        return recorder.done
    finally:  # A worker that is stopped or crashes can't clean up after itself.
        for target in {golden.lock_target for each in recorder.goldens.values() for golden in each}:
            remove_drafts(target)


class _Recorder:
    def __init__(self, cases: list[PlannedCase], pool: WorkerPool, claims: GoldenClaims) -> None:
        self.cases, self._pool, self.claims = cases, pool, claims
        self.done = Recorded(kept=self.claims.kept, errors=dict(self.claims.refusals))
        self.goldens, self._places = self.claims.goldens, self.claims.places
        self._writers: dict[Place, str] = {}  # A place → the case that has recorded it.
        self._reads = GoldenReads(cases, {file for places in self._places.values() for file, _ in places})

    def record_each_place(self, waiting: list[PlannedCase]) -> None:
        """Record each place by the first case that works. Those that share it, as a matrix's do, compare with that."""
        while waiting:
            claimed, turn, later = set[Place](), list[PlannedCase](), list[PlannedCase]()
            for case in waiting:
                self._places[case.id] = places = self._places[case.id].difference(self._writers)
                if places:
                    (later if claimed & places else turn).append(case)
                claimed |= places
            self._take_turn(turn)
            waiting = later

    def retry_failed_readers(self) -> None:
        """Try again each case that may have failed on a golden which another has written since."""
        known: dict[Place, str] = {}
        while fresh := {place: writer for place, writer in self._writers.items() if place not in known}:
            known |= fresh
            failed = [x for x in self.cases if x.id in self.done.errors and self._places[x.id].difference(known)]
            if readers := self._reads.find_readers(failed, fresh, even_unopened=True):
                for case in readers:
                    del self.done.errors[case.id]
                self._pool.renew_workers()
                self.record_each_place(readers)

    def record_readers_again(self) -> None:
        """Record again each case that may have read an entry before another replaced it, until nothing changes."""
        changed, earlier = dict(self._writers), []
        while readers := self._reads.find_readers(self._list_writers(), changed):
            if changed in earlier:  # Cases that feed each other never settle. Nor do those whose outputs are noisy.
                if files := sorted(self._reads.list_opened_unstated().intersection(file for file, _ in changed)):
                    self.done.errors |= dict.fromkeys(changed.values(), _UNSETTLED.format(files[0]))
                return
            earlier.append(changed)
            before = hash_places({place for case in readers for place in self._places[case.id]})
            self._pool.renew_workers()
            self._take_turn(readers)
            after = hash_places(set(before))
            changed = {place: self._writers[place] for place in before if after[place] != before[place]}

    def _list_writers(self) -> list[PlannedCase]:
        writers = set(self._writers.values()) - self.done.errors.keys()
        return [case for case in self.cases if case.id in writers]

    def _take_turn(self, turn: list[PlannedCase]) -> None:
        """Run cases that record different places. Each writes its own part of a file that is added to afterwards."""
        writers = Counter(file for case in turn for file in {file for file, _ in self._places[case.id]})
        shared = {file for file, count in writers.items() if count > 1}
        # A worker that added to a file itself would open it, and so pass for a reader.
        in_parts = {file for file in writers if file in shared or Path(file).exists()} - self._list_needed_at_once(turn)
        with tempfile.TemporaryDirectory() as folder:
            parts, orders = RecordedParts(folder), []
            for case in turn:
                places = self._places[case.id]
                goldens = [x for x in self.goldens[case.id] if x.file in in_parts and x.list_places() & places]
                work = RecordCase(sorted(places, key=str), parts.assign(case.id, goldens), [*case.plan.allow_warnings])
                orders.append((work, build_task(case)))
            # In a shared file, one case may read what an earlier one records. A merge comes between two waves.
            wave = 1 if shared else count_usable_cores() if in_parts else len(orders)
            outcomes = self._perform_in_waves(deque(orders), wave, parts)
        for case, outcome in zip(turn, outcomes, strict=True):
            findings = outcome.findings
            findings.fault = findings.fault or parts.faults.get(case.id)
            if findings.fault is None:
                self._writers |= dict.fromkeys(self._places[case.id], case.id)
                self.done.skipped.pop(case.id, None)
                self.done.written |= dict.fromkeys(map(Path, outcome.read_result()), case)
            elif verdict.is_expected(case.plan, findings):
                self.done.skipped[case.id] = findings.fault.message
            else:
                self.done.errors[case.id] = findings.fault.message

    def _perform_in_waves(self, orders: deque[_Order], size: int, parts: RecordedParts) -> list[_Outcome]:
        """Merge as the cases finish, so that even a kill loses next to nothing."""
        outcomes: list[_Outcome] = []
        started, performing = time.monotonic(), 0.0
        while orders:
            begun: list[str] = []
            try:
                with self._reads.watch():
                    while orders:
                        wave = [orders.popleft() for _ in range(min(size, len(orders)))]
                        begun += [task.id for _, task in wave]
                        before = time.monotonic()
                        outcomes += self._pool.perform_all(wave)
                        performing += time.monotonic() - before
                        if time.monotonic() - started <= _FREE_SECONDS + _MOST_SLOWDOWN * performing:
                            break
            finally:
                with stop_on_signals() as stop:
                    parts.merge(begun)
            if stop.interrupted:
                raise KeyboardInterrupt
        return outcomes

    def _list_needed_at_once(self, turn: list[PlannedCase]) -> set[str]:
        """List the files that a case writes whole, or says that it reads, perhaps before the others have finished."""
        written = {place for case in turn for place in self._places[case.id]}
        read = {place for case in turn for place in self._reads.stated[case.id]}
        whole = {file for file, key in written | read if key is None}
        files = {file for file, _ in written}
        in_folders = {file for file in files if not whole.isdisjoint(map(str, Path(file).absolute().parents))}
        return whole | in_folders | {file for file, _ in written & read}
