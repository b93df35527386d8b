"""`record`: which golden files are to be written, and by which case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.execution import record
from orchestrator.scheduler.tasks import task_for
from orchestrator.session.errands import is_excused, perform, selected_cases


@dataclass
class Recorded:
    written: dict[Path, None] = field(default_factory=dict)
    kept: set[str] = field(default_factory=set)
    errors: dict[str, str] = field(default_factory=dict)


def record_suite(
    name: str, variables: Mapping[str, Any], globs: Sequence[str], tags: Sequence[str], *, force: bool
) -> Recorded:
    suite, cases = selected_cases(name, variables, globs, tags, "record")
    done = Recorded()
    # Cases that share a tensor, as a matrix's do, are to be compared with one recording: the first that works.
    waiting = [case for case in cases if case.case.actual is None or case.case.reference]
    taken: set[tuple[str, str | None]] = set()
    wanted = {case.id: record.wanted_by(case.case, force=force) for case in waiting}
    for case in waiting:
        done.kept |= record.targets_of(case.case).keys() - {file for file, _ in wanted[case.id]}
    while waiting := [case for case in waiting if wanted[case.id] - taken]:
        busy: set[str] = set()
        turn = []
        for case in waiting:
            if not busy & (files := {file for file, _ in wanted[case.id]}):
                turn.append(case)
            busy |= files
        tasks = [task_for(case, record.HANDLER, targets=sorted(wanted[case.id] - taken, key=str)) for case in turn]
        for case, outcome in zip(turn, perform(tasks, suite.device_slots), strict=True):
            if outcome.result.status == "passed":
                taken |= wanted[case.id]
                done.written |= dict.fromkeys(Path(file) for file, _ in sorted(wanted[case.id], key=str))
            elif not is_excused(case, outcome):
                done.errors[case.id] = outcome.result.message
            wanted[case.id] = set()
    return done
