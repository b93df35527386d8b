"""Say what a green gate doesn't."""

from collections.abc import Iterable

from orchestrator.common.wording import listing, plural
from orchestrator.history.changes import case_events
from orchestrator.history.changes.review_format import Change
from orchestrator.history.changes.series import Series
from orchestrator.history.shifts.noisy_shifts import FEWEST_RUNS
from orchestrator.history.store.tables import Tables
from orchestrator.records.results import RED


def warn_of_unknown_directions(tables: Tables, changes: list[Change]) -> list[str]:
    unknown = {figure for figure, kind in tables.kinds if not kind.is_known}
    changed = dict.fromkeys(x.figure for x in changes if x.figure in unknown and x.state == "stands")
    advice = "any change counts as worse until its mode declares `directions`"
    return [f"which way is worse is unknown for {listing(changed, 5)}; {advice}"] if changed else []


def write_notes(
    tables: Tables, current: list[Series], changes: list[Change], removed: set[case_events.Case]
) -> list[str]:
    """Write the notes on a history. `current` holds the series that aren't gone."""
    ran = tables.current[tables.current["status"] != "not_run"]
    statuses = {case: status for case, status in case_events.find_latest(ran, "status").items() if case not in removed}
    ids: dict[str, Iterable[str]] = {
        "Red in their latest run": (case[1] for case, status in statuses.items() if status in RED),
        "Skipped in their latest run, so their figures are old": (
            series.id for series in current if statuses.get((series.suite, series.id)) == "skipped"
        ),
        f"Only a large slowdown shows before {FEWEST_RUNS} runs on one CPU, and these have fewer": (
            x.id for x in current if x.kind.is_timing and x.runs[-1] == x.last_seen and len(x.runs) < FEWEST_RUNS
        ),
        "Their metrics go up and down, so a small loss counts only once it lasts": (x.id for x in current if x.wobbles),
        "Slower, which --noisy-machine leaves out of the gate": (x.id for x in changes if x.state == "ignored"),
    }
    found = [f"{text}: {listing(names, 5)}." for text, each in ids.items() if (names := dict.fromkeys(each))]
    unplaced = tables.commits.count(None)
    if unplaced:
        found.append(f"Git knew of no commit for {plural(unplaced, 'run')}.")
    if foreign := sum(tables.lineage.is_foreign):
        found.append(f"Left out, as the checkout doesn't descend from their commits: {plural(foreign, 'run')}.")
    return found + tables.lineage.notes
