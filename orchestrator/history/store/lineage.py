"""Ask git to put a history's runs in the order of their commits, or apart from the checkout's line."""

import datetime
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from orchestrator.session.provenance.checkout import DIRTY, Checkout, GitError, find_checkout

# Earlier releases stored only this much of a SHA-256 name.
_DIGITS = 40
_HASH = re.compile(rf"([0-9a-f]{{{_DIGITS}}})[0-9a-f]*(?:{DIRTY})?")


class StoredRun(NamedTuple):
    started: datetime.datetime
    commit: str | None
    suite: str
    scope: str
    environment: dict[str, str]
    command: Sequence[str] = ()


@dataclass
class Lineage:
    """This is what git knows of the runs. The lists have an item for each run, in the order of their start."""

    ranks: list[float]  # Runs are sorted by these, and equal ones keep their order.
    is_ancestor: list[bool]
    is_foreign: list[bool]  # Its commit is known to be no ancestor of the checkout.
    notes: list[str] = field(default_factory=list)
    refusal: str | None = None  # Why git didn't answer.
    is_unrelated: bool = False  # The repository has the runs' commits, but the checkout descends from none.
    checkout: Checkout | None = None  # It placed the runs.
    past_edits: set[str] = field(default_factory=set)  # Nothing says if these dirty commits' edits were kept.


def parse_hash(commit: str | None) -> str | None:
    """Return what tells a commit from others, or None if the text isn't a commit's full name."""
    match = _HASH.fullmatch(commit or "")
    return match[1] if match else None


def trace_lineage(runs: Sequence[StoredRun], folder: Path) -> Lineage:
    """Ask the current folder's repository or, if that doesn't know the runs, the one that holds the history."""
    by_time = Lineage([0] * len(runs), [False] * len(runs), [False] * len(runs))
    hashes = {each for run in runs if (each := parse_hash(run.commit))}
    if not hashes:
        return by_time
    try:
        for checkout in filter(None, map(find_checkout, (Path.cwd(), folder))):
            line = _Line(checkout, hashes)
            if line.ranks:
                return line.place(runs)
            by_time.is_unrelated |= bool(line.present) and not line.is_shallow
    except GitError as error:
        by_time.refusal = f"the runs can't be put in the order of their commits: {error}"
    by_time.notes.append("No run is of the checkout or of a known ancestor, so runs are in the order of their start.")
    return by_time


class _Line:
    """This holds a checkout's ancestors, as far as they concern the commits in `hashes`."""

    def __init__(self, checkout: Checkout, hashes: Collection[str]) -> None:
        self._checkout = checkout
        self._ancestors = checkout.ask("rev-list", "--topo-order", "--reverse", "HEAD", "--").split()
        self.ranks = {x[:_DIGITS]: rank for rank, x in enumerate(self._ancestors, 1) if x[:_DIGITS] in hashes}
        self.is_shallow = checkout.is_shallow()
        self.present = checkout.find_commits([each for each in hashes if each not in self.ranks])

    def place(self, runs: Sequence[StoredRun]) -> Lineage:
        foreign = self._find_foreign(runs)
        # Uncommitted edits that were taken back must not have the last word.
        head = self._ancestors[-1][:_DIGITS]
        edited = {run.commit for run in runs if parse_hash(run.commit) == head and str(run.commit).endswith(DIRTY)}
        reverted = edited if edited and not self._checkout.describe().endswith(DIRTY) else ()
        lineage, latest = Lineage([], [], [], checkout=self._checkout), 0.0
        for run in runs:
            each = parse_hash(run.commit)
            is_foreign = each in foreign[run.suite]
            if each in self.ranks:
                rank = self.ranks[each] - (0.5 if run.commit in reverted else 0)
                latest = max(latest, rank)
            else:  # An ancestor that a shallow clone lacks is older than those that it has.
                rank = 0 if each and self.is_shallow and not is_foreign else latest
            lineage.ranks.append(rank)
            lineage.is_ancestor.append(each in self.ranks)
            lineage.is_foreign.append(is_foreign)
            if each in self.ranks and each != head and str(run.commit).endswith(DIRTY):
                lineage.past_edits.add(str(run.commit))
        if head not in self.ranks:
            lineage.notes.append(f"The checkout, {head[:10]}, has no run, so only earlier commits are judged.")
        return lineage

    def _find_foreign(self, runs: Sequence[StoredRun]) -> dict[str, set[str]]:
        """Return the commits of each suite that are surely no ancestors."""
        if self.is_shallow:
            forks = self._find_forks()
            return defaultdict(lambda: forks)
        by_suite: dict[str, set[str]] = defaultdict(set)
        for run in runs:
            if each := parse_hash(run.commit):
                by_suite[run.suite].add(each)
        # A clone lacks what a force push dropped. But a suite with no commit here belongs to another repository.
        known = self.ranks.keys() | {each[:_DIGITS] for each in self.present}
        return defaultdict(set, {suite: own - self.ranks.keys() for suite, own in by_suite.items() if own & known})

    def _find_forks(self) -> set[str]:
        """Return the commits that branch off the ancestors. Any other may lie beyond a shallow clone's end."""
        asked = "".join(f"{each}\n" for each in [*self.present, "^HEAD"])
        listed = self._checkout.ask("rev-list", "--topo-order", "--reverse", "--parents", "--stdin", given=asked)
        reached, forks = set(self._ancestors), set[str]()
        for commit, *parents in map(str.split, listed.splitlines()):
            if reached.intersection(parents):
                reached.add(commit)
                forks.add(commit[:_DIGITS])
        return forks
