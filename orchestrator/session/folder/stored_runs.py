"""Read the record of an earlier run, finished or killed."""

import contextlib
import json
import re
from pathlib import Path

from pydantic import ValidationError

from orchestrator import verdict
from orchestrator.common.errors import UsageError
from orchestrator.common.wording import to_one_line
from orchestrator.records.results import EXIT_FAILED, EXIT_PASSED, VERSION, CaseResult, Results

RESULTS, PREVIOUS, JOURNAL = "results.json", "results.previous.json", "journal.jsonl"
# A record or a journal that we wrote begins like this, even if it is damaged or from a later release.
_OPENING = re.compile(rb'{\s*"version": ?\d+,\s*"suite": ?"(?:\\.|[^"\\])*",\s*"(?:environment"|exit_code": ?(\d+))')


def find_record(folder: Path) -> Path | None:
    return next((folder / name for name in (RESULTS, JOURNAL) if (folder / name).is_file()), None)


def _match_opening(path: Path) -> re.Match[bytes] | None:
    with path.open("rb") as file:
        return _OPENING.match(file.read(4096))


def is_record(path: Path) -> bool:
    """Tell a record from another program's file of the same name."""
    with contextlib.suppress(OSError, UsageError):
        if _match_opening(path):
            return True
        # Someone may have reformatted it.
        return path.name != JOURNAL and {"exit_code", "summary"} <= read_run(path).model_fields_set
    return False


def has_verdicts(path: Path) -> bool:
    """Tell whether a record is of a run that judged something. One that can't be read may be."""
    opening = _match_opening(path)
    if opening and opening[1] and int(opening[1]) in (EXIT_PASSED, EXIT_FAILED):  # The rest needn't be read.
        return True
    with contextlib.suppress(UsageError):
        return verdict.has_judged(read_run(path))
    return True


def read_run(location: Path) -> Results:
    """Read the record in a run's folder, or in the given file."""
    path = find_record(location) if location.is_dir() else location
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
        raise UsageError(f"{path} is damaged, or not the record of a run: {to_one_line(str(error))}") from None


def _read_journal(path: Path) -> Results:
    """Read a journal. Its first line is the run with no case done; each further line is a case that finished."""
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
    verdict.conclude(run)
    return run
