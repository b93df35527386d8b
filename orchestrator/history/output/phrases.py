"""Choose the words that the terminal and the page use for a history."""

import re
import shlex
from collections import defaultdict

from orchestrator.common.wording import plural
from orchestrator.history.changes.acceptances import ALL
from orchestrator.history.changes.review_format import Change, Gap, Review
from orchestrator.session.provenance.checkout import DIRTY

_MOST_TELLING_FIRST = ("value", "accuracy", "median_ms")


def write_headline(review: Review) -> str:
    standing = len(group_by_cause(review.standing))
    if not standing:
        return "No change for the worse stands" if review.is_complete else "A change for the worse may be hidden"
    return f"{plural(standing, 'change')} for the worse {'stands' if standing == 1 else 'stand'}"


def group_by_cause(changes: list[Change]) -> list[list[Change]]:
    """Group changes by case and commit, since one cause moves several figures. The latest comes first."""
    groups: dict[tuple[int, str, str], list[Change]] = defaultdict(list)
    for change in changes:
        groups[change.run, change.suite, change.id].append(change)
    return [sorted(groups[key], key=lambda x: rank_figure(x.figure)) for key in sorted(groups, key=lambda key: -key[0])]


def rank_figure(figure: str) -> bool:
    return figure.rpartition(": ")[2] not in _MOST_TELLING_FIRST


def shorten_commit(commit: str | None) -> str:
    return re.sub(r"^([0-9a-f]{10})[0-9a-f]{30,}", r"\1", commit) if commit else "no commit"


def describe_start(change: Change) -> str:
    if change.commit is None:
        return f"at the run of {change.started:%Y-%m-%d %H:%M:%S} UTC"
    if change.creep:
        return f"creeping from {shorten_commit(change.commit)} to {shorten_commit(change.last_commit)}"
    return f"at {shorten_commit(change.commit)}, after {shorten_commit(change.previous_commit)}"


def describe_movement(change: Change) -> str:
    """Write the old and the new level, with enough digits to tell them apart."""
    before, after = change.before, change.after
    digits = next((n for n in range(4, 17) if f"{before:.{n}g}" != f"{after:.{n}g}"), 17)
    share = (after - before) / abs(before) if before else float("nan")
    size = "" if not abs(share) < 10 else f" ({100 * share:+.3g}%)"
    return f"{_format_level(before, digits)} → {_format_level(after, digits)}{size}"


def _format_level(value: float, digits: int) -> str:
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def list_circumstances(group: list[Change]) -> list[str]:
    edited = dict.fromkeys(part for change in group for part in change.edited)
    differences = {key: pair for change in group for key, pair in change.environment.items()}
    return [
        *([f"edited: {', '.join(edited)}"] if edited else []),
        *(f"renamed from: {name}" for name in dict.fromkeys(change.formerly for change in group) if name),
        *(["no longer measured, so no run can undo it"] if any(x.vanished and x.worse for x in group) else []),
        *(f"{key}: {old} → {new}" for key, (old, new) in differences.items()),
        *(f"accepted: {reason}" for reason in dict.fromkeys(change.reason for change in group) if reason),
    ]


def describe_gap(gap: Gap) -> str:
    lie = f"{plural(gap.untested, 'untested commit')} {'lies' if gap.untested == 1 else 'lie'}"
    return f"{lie} between {shorten_commit(gap.good)} and {shorten_commit(gap.bad)}"


def list_other_failures(review: Review) -> list[Gap]:
    """List the gaps before cases turned red, but for those that are shown with a change."""
    shown = {group[0].gap.command for group in group_by_cause(review.standing) if group[0].gap}
    return [gap for gap in review.turned_red if gap.command not in shown]


def list_findings(review: Review) -> list[tuple[list[list[Change]], list[Gap]]]:
    """List the changes that stand and the other failures: first of steady cases, and then of flaky ones.

    A flaky case's change is often the latest, and may well be chance.
    """
    groups, gaps, flaky = group_by_cause(review.standing), list_other_failures(review), review.flaky_cases
    return [
        (
            [group for group in groups if ((group[0].suite, group[0].id) in flaky) == is_flaky],
            [gap for gap in gaps if ((gap.suite, gap.id) in flaky) == is_flaky],
        )
        for is_flaky in (False, True)
    ]


def format_accept(accept_command: str, change: Change) -> str:
    commit = change.commit or ALL
    start = commit if commit.endswith(DIRTY) else shorten_commit(commit)  # A dirty one would lose its middle.
    return f"{accept_command} {shlex.join([start, '-k', change.id])}"


def name_effect(change: Change) -> str:
    if change.state:
        return "worse" if change.state == "stands" else change.state
    return "better" if change.better else "changed"
