"""Accept the changes for the worse that a team meant."""

import math
from collections import defaultdict
from collections.abc import Sequence

from orchestrator.common.errors import UsageError
from orchestrator.common.wording import listing, match_ids, to_printable
from orchestrator.history.changes.review_format import Change, Review
from orchestrator.history.store.entries import Acceptance, AcceptedChange
from orchestrator.history.store.tables import Tables

ALL = "all"


def accept(tables: Tables, review: Review, commits: Sequence[str], globs: Sequence[str], reason: str) -> Acceptance:
    """Accept the standing changes that began at these commits, in the cases that match."""
    chosen = [change for commit in commits for change in _select_by_commit(commit, review.standing)]
    ids = dict.fromkeys(change.id for change in chosen)
    for glob in globs:
        if not match_ids(glob, ids):
            raise UsageError(f"-k {glob} matches no case with a change to accept there; those are: {listing(ids)}")
    wanted = {case_id for glob in globs for case_id in match_ids(glob, ids)} if globs else ids.keys()
    changes = [_to_accepted(change) for change in chosen if change.id in wanted]
    as_of = max(tables.starts)
    return Acceptance(version=1, kind="acceptance", as_of=as_of, reason=to_printable(reason), changes=changes)


def _select_by_commit(typed: str, standing: list[Change]) -> list[Change]:
    if not standing:
        raise UsageError(f"--accept {typed}: no change for the worse stands")
    if typed == ALL:
        return standing
    commits = dict.fromkeys(change.commit for change in standing if change.commit)
    matching = [typed] if typed in commits else [each for each in commits if typed and each.startswith(typed.lower())]
    if len(matching) != 1:
        problem = "several commits start like that" if matching else "no standing change began at that commit"
        raise UsageError(f"--accept {typed}: {problem}; give one of: {listing([*(matching or commits), ALL])}")
    return [change for change in standing if change.commit == matching[0]]


def _to_accepted(change: Change) -> AcceptedChange:
    low, high = (math.nan, math.nan) if math.isnan(change.after) else change.span
    facts = change.model_dump(include={"suite", "id", "figure", "machine", "commit"})
    return AcceptedChange(**facts, low=low, high=high)


def apply(tables: Tables, acceptances: list[Acceptance], standing: list[Change]) -> None:
    by_figure: dict[tuple[str, str, str], list[Change]] = defaultdict(list)
    for change in standing:
        by_figure[change.suite, change.id, change.figure].append(change)
    runs = tables.runs
    foreign = set(runs.loc[runs["is_foreign"], "commit"])
    for acceptance in acceptances:
        # This goes by place, not time: an earlier commit's run may arrive later and take the change over.
        last_seen = max(runs.index[(runs["started"] <= acceptance.as_of) & ~runs["is_foreign"]], default=-1)
        for accepted in acceptance.changes:
            for change in by_figure[accepted.suite, accepted.id, accepted.figure]:
                if accepted.commit not in foreign and change.run <= last_seen and _covers(accepted, change):
                    change.state, change.reason = "accepted", acceptance.reason or None


def _covers(accepted: AcceptedChange, change: Change) -> bool:
    if accepted.machine not in (None, change.machine):
        return False
    low, high = sorted((change.before, change.after))
    return math.isnan(accepted.low) if math.isnan(change.after) else accepted.low <= low and high <= accepted.high
