"""Keep a run of some cases from forgetting that others are red."""

from collections.abc import Sequence

from orchestrator.common.errors import UsageError
from orchestrator.records.results import EXIT_PASSED, RED, Results
from orchestrator.suite.loader import Suite


def list_red_ids(run: Results, suite: Suite | None) -> list[str]:
    """List a run's red cases, those that it carries on and, given the `suite`, those of its missing shards."""
    red = [*run.still_red, *(case.id for case in run.cases if case.status in RED)]
    if suite and run.shards and run.shards.missing:  # Their cases never ran, and have no record.
        recorded = {case.id for case in run.cases}
        red += [case.id for case in suite.cases if case.id not in recorded]
    return list(dict.fromkeys(red))


def list_still_red(earlier: Sequence[Results], settled: set[str], suite: Suite | None) -> list[str]:
    return list(dict.fromkeys(each for run in earlier for each in list_red_ids(run, suite) if each not in settled))


def is_all_green(run: Results, suite: Suite) -> bool:
    if run.exit_code != EXIT_PASSED or run.still_red:
        return False
    if run.suite != suite.name:
        raise UsageError(f"--failed names a green run of {run.suite!r}, which says nothing of {suite.name!r}")
    return True


def list_selecting_flags(globs: Sequence[str], tags: Sequence[str], *, failed: bool) -> list[str]:
    return [*(f"-k {glob}" for glob in globs), *(f"--tag {tag}" for tag in tags), *(["--failed"] if failed else [])]
