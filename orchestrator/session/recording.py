"""`record`: which golden files are to be written, and by which case."""

from dataclasses import dataclass, field
from pathlib import Path

from orchestrator import verdict
from orchestrator.execution import record
from orchestrator.execution.golden_files import Golden, Place, goldens_of
from orchestrator.safe_files import remove_drafts
from orchestrator.scheduler.tasks import task_for
from orchestrator.session.worker_tasks import Workers
from orchestrator.suite.template import PlannedCase


@dataclass
class Recorded:
    written: dict[Path, None] = field(default_factory=dict)
    kept: set[str] = field(default_factory=set)
    errors: dict[str, str] = field(default_factory=dict)


def record_cases(cases: list[PlannedCase], workers: Workers, *, force: bool) -> Recorded:
    cases = [case for case in cases if case.plan.sides]
    goldens = {case.id: goldens_of(case.plan) for case in cases}
    try:
        return _record(cases, goldens, workers, force=force)
    finally:  # A worker that is stopped or crashes can't clean up after itself.
        for target in {golden.lock_target for each in goldens.values() for golden in each}:
            remove_drafts(target)


def _record(waiting: list[PlannedCase], goldens: dict[str, list[Golden]], workers: Workers, *, force: bool) -> Recorded:
    done = Recorded()
    wanted: dict[str, set[Place]] = {}
    for case_id, each in goldens.items():
        wanted[case_id] = {place for golden in each for place in golden.places(only_missing=not force)}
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
        tasks = [task_for(case, record.HANDLER, places=sorted(wanted[case.id] - taken, key=str)) for case in turn]
        files = [file for case in turn for file in {file for file, _ in wanted[case.id] - taken}]
        jobs = 1 if len(set(files)) < len(files) else None  # So that a shared file's keys keep the suite's order.
        for case, findings in zip(turn, workers.perform(tasks, jobs), strict=True):
            if findings.fault is None:
                taken |= wanted[case.id]
                done.written |= dict.fromkeys(map(Path, findings.payload))
            elif not verdict.is_expected(case.plan, findings):
                done.errors[case.id] = findings.fault.message
            wanted[case.id] = set()
    return done
