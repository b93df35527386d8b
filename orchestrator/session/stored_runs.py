"""Reads the record of an earlier run, finished or killed, and merges shards."""

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from orchestrator.errors import UsageError
from orchestrator.results import VERSION, CaseResult, Results, Shards
from orchestrator.wording import one_line

RESULTS, PREVIOUS, JOURNAL = "results.json", "results.previous.json", "journal.jsonl"


def record_in(folder: Path) -> Path | None:
    return next((folder / name for name in (RESULTS, JOURNAL) if (folder / name).is_file()), None)


def read_run(location: Path) -> Results:
    """`location` is a run's folder, or a record's file."""
    path = record_in(location) if location.is_dir() else location
    if path is None:
        advice = f"; the one before is {location / PREVIOUS}" if (location / PREVIOUS).exists() else ""
        raise UsageError(f"{location} holds no record of a run{advice}")
    try:
        if path.name == JOURNAL:
            return _read_journal(path)
        stored = json.loads(path.read_bytes())
        if not (isinstance(stored, dict) and isinstance(stored.get("version"), int)):
            raise UsageError(f"{path} is not the record of a run: it has no `version`")
        if stored["version"] > VERSION:
            raise UsageError(f"{path} has format version {stored['version']}; a newer orchestrator wrote it")
        return Results.model_validate(stored)
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged, or not the record of a run: {one_line(str(error))}") from None


def _read_journal(path: Path) -> Results:
    """Its first line is the run with no case done; each further line is a case that finished."""
    with path.open("rb") as file:
        run = Results.model_validate_json(file.readline())
        cases = {case.id: case for case in run.cases}
        for line in file:
            try:
                case = CaseResult.model_validate_json(line)
            except ValidationError:  # The run died while writing it.
                break
            cases[case.id] = case
    run.cases, run.seconds = list(cases.values()), sum(case.seconds for case in cases.values())
    run.conclude()
    return run


def merge(runs: Sequence[tuple[Path, Results]]) -> Results:
    first = runs[0][1]
    if len(runs) > 1:
        _require_shards_of_one_run(runs)
    merged = first.model_copy()
    merged.cases = sorted((case for _, run in runs for case in run.cases), key=lambda case: case.position)
    merged.finished = all(run.finished for _, run in runs)
    merged.seconds = max(run.seconds for _, run in runs)
    merged.environment = {}
    for _, run in runs:
        for case in run.cases if run.command != first.command else ():
            case.command = case.command or run.command
        for key, value in run.environment.items():
            seen = merged.environment.setdefault(key, value)
            merged.environment[key] = seen if value in seen.split(" | ") or value == seen else f"{seen} | {value}"
    if first.shards:
        present = sorted(number for _, run in runs if run.shards for number in run.shards.present)
        merged.shards = Shards(count=first.shards.count, present=present, selection=first.shards.selection, merged=True)
    merged.conclude()
    return merged


def _require_shards_of_one_run(runs: Sequence[tuple[Path, Results]]) -> None:
    first_path, first = runs[0]
    owners: dict[int, Path] = {}
    for path, run in runs:
        if run.shards is None or first.shards is None:
            raise UsageError(f"{path} is a whole run; only the shards of one run (--shard) can be merged")
        if (run.suite, run.shards.count, run.shards.selection) != (
            first.suite,
            first.shards.count,
            first.shards.selection,
        ):
            raise UsageError(f"{path} and {first_path} are not shards of one run: they split different cases")
        for number in run.shards.present:
            if number in owners:
                raise UsageError(f"{path} and {owners[number]} both hold shard {number}")
            owners[number] = path
