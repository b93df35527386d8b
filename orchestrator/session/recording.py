"""`record`: which golden files are to be written, and by which case."""

import functools
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator import verdict
from orchestrator.common.errors import CaseError, describe
from orchestrator.execution.goldens.golden_files import Golden, Place, list_goldens, list_places_read, read_keys
from orchestrator.execution.goldens.golden_writing import merge_parts
from orchestrator.execution.goldens.recording import RecordCase
from orchestrator.execution.work import Outcome
from orchestrator.records.findings import Fault
from orchestrator.scheduler.interrupts import stop_on_signals
from orchestrator.scheduler.pool import WorkerPool
from orchestrator.scheduler.tasks import build_task
from orchestrator.suite.case_template import PlannedCase
from orchestrator.system.safe_files import remove_drafts


@dataclass
class Recorded:
    written: dict[Path, None] = field(default_factory=dict)
    kept: set[str] = field(default_factory=set)
    errors: dict[str, str] = field(default_factory=dict)


def record_cases(cases: list[PlannedCase], pool: WorkerPool, *, force: bool) -> Recorded:
    cases = [case for case in cases if case.plan.sides]
    goldens = {case.id: list_goldens(case.plan) for case in cases}
    try:
        return _record(cases, goldens, pool, force=force)
    finally:  # A worker that is stopped or crashes can't clean up after itself.
        for target in {golden.lock_target for each in goldens.values() for golden in each}:
            remove_drafts(target)


def _record(waiting: list[PlannedCase], goldens: dict[str, list[Golden]], pool: WorkerPool, *, force: bool) -> Recorded:
    done = Recorded()
    wanted: dict[str, set[Place]] = {}
    known_keys = functools.cache(read_keys)
    for case_id, each in goldens.items():
        wanted[case_id] = {
            place for x in each for place in (x.places() if force else x.find_missing_places(known_keys))
        }
        done.kept |= {golden.file for golden in each} - {file for file, _ in wanted[case_id]}
    # Cases that share a tensor, as a matrix's do, are to be compared with one recording: the first that works.
    taken: set[Place] = set()
    while waiting := [case for case in waiting if wanted[case.id] - taken]:
        claimed: set[Place] = set()
        turn = []
        for case in waiting:
            if not claimed & (places := wanted[case.id] - taken):
                turn.append(case)
            claimed |= places
        places_of = {case.id: wanted[case.id] - taken for case in turn}
        for case, outcome in zip(turn, _take_turn(turn, goldens, places_of, pool), strict=True):
            findings = outcome.findings
            if findings.fault is None:
                taken |= wanted[case.id]
                done.written |= dict.fromkeys(map(Path, outcome.read_result()))
            elif not verdict.is_expected(case.plan, findings):
                done.errors[case.id] = findings.fault.message
            wanted[case.id] = set()
    return done


def _take_turn(
    turn: list[PlannedCase], goldens: dict[str, list[Golden]], places: dict[str, set[Place]], pool: WorkerPool
) -> list[Outcome[list[str]]]:
    """Cases that share a file each write a part of their own, and the file is rewritten once."""
    writers = Counter(file for case in turn for file in {file for file, _ in places[case.id]})
    shared = {file for file, count in writers.items() if count > 1}
    in_parts = shared - _needed_at_once(turn, places)
    parts: dict[str, dict[str, Golden]] = defaultdict(dict)  # By file and case.
    with tempfile.TemporaryDirectory() as folder:
        orders = []
        for number, case in enumerate(turn):
            paths: dict[str, str] = {}
            for golden in (x for x in goldens[case.id] if x.file in in_parts and x.places() & places[case.id]):
                paths[golden.file] = f"{folder}/{number}-{len(paths)}{Path(golden.file).suffix}"
                parts[golden.file][case.id] = golden._replace(file=paths[golden.file])
            orders.append((RecordCase(sorted(places[case.id], key=str), paths), build_task(case)))
        try:
            outcomes = pool.perform_all(orders, 1 if shared else None)  # One may read what an earlier one records.
        finally:  # After an interrupt too, so that finished work is kept.
            with stop_on_signals() as stop:
                faults = _merge(parts)
    if stop.interrupted:
        raise KeyboardInterrupt
    for case, each in zip(turn, outcomes, strict=True):
        each.findings.fault = each.findings.fault or faults.get(case.id)
    return outcomes


def _needed_at_once(turn: list[PlannedCase], places: dict[str, set[Place]]) -> set[str]:
    """The files that a case writes whole, or may read before the others have finished."""
    written = {place for each in places.values() for place in each}
    read = {place for case in turn for place in list_places_read(case.plan, case.encoded)}
    whole = {file for file, key in written | read if key is None}
    files = {file for file, _ in written}
    in_folders = {file for file in files if not whole.isdisjoint(map(str, Path(file).absolute().parents))}
    return whole | in_folders | {file for file, _ in written & read}


def _merge(parts: dict[str, dict[str, Golden]]) -> dict[str, Fault]:
    """Returns, by case, why its part couldn't be added."""
    faults: dict[str, Fault] = {}
    for file, by_case in parts.items():
        finished = {case_id: part for case_id, part in by_case.items() if part.provenance.exists()}
        try:
            if finished:
                merge_parts(file, list(finished.values()))
        except Exception as error:  # Whatever a format's library raises, the other files are still to be written.
            why = str(error) if isinstance(error, CaseError) else f"{file} can't be written: {describe(error)}"
            faults |= dict.fromkeys(finished, Fault("data", why))
    return faults
