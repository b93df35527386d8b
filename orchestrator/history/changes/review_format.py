"""Define what `history` finds, as it stands in `history.json`."""

import datetime
import functools
from typing import Literal

from pydantic import Field

from orchestrator.records.base import Real, Record

State = Literal["stands", "undone", "accepted", "ignored"]


class Gap(Record):
    """Commits that no run of the case tested lie between a good run and a bad one."""

    id: str
    suite: str
    good: str
    bad: str
    untested: int
    command: str = Field(description="It finds the one that made the difference.")


class Change(Record):
    """A figure moved to another level, and stayed."""

    id: str
    figure: str
    commit: str | None = Field(description="The commit of the first run that left the old level.")
    previous_commit: str | None
    before: Real
    after: Real
    worse: bool
    better: bool = Field(description="A figure with no direction is neither.")
    state: State | None = Field(None, description="Only a change for the worse has one.")
    reason: str | None = Field(None, description="Why it was accepted.")
    vanished: bool = Field(False, description="The figure or its case is gone, so no run can undo the change.")
    formerly: str | None = Field(None, description="The figure or case that `before` is from, if it was renamed.")
    creep: bool = False
    last_commit: str | None = Field(description="The first commit at the new level; for a step, `commit`.")
    edited: list[str] = Field(description="The parts of the case that were edited meanwhile.")
    environment: dict[str, tuple[str, str]] = Field(description="What else differs between those runs.")
    suite: str
    machine: str | None = Field(description="Null where the series spans all machines.")
    started: datetime.datetime
    run: int = Field(description="The place of `commit`'s run among all, from 0.")
    last_run: int
    gap: Gap | None = Field(None, description="Only a change that stands has one.")
    previous_run: int = Field(exclude=True)
    span: tuple[Real, Real] = Field(exclude=True)


class Edit(Record):
    id: str
    commit: str | None
    edited: list[str]
    suite: str
    run: int


class Flake(Record):
    suite: str
    id: str
    retries: list[int] = Field(description="The runs in which it passed on a retry.")
    commits: list[str] = Field(description="On which it was both red and green.")


class Review(Record):
    runs: int
    changes: list[Change] = Field(description="In order of their start.")
    turned_red: list[Gap] = Field([], description="Of the cases that are red now.")
    flaky: list[str]
    edits: list[Edit]
    warnings: list[str]
    notes: list[str]
    flakes: list[Flake] = Field(exclude=True)
    is_complete: bool = Field(description="False if a file couldn't be read, or git couldn't be asked.")

    @functools.cached_property
    def flaky_cases(self) -> set[tuple[str, str]]:
        """Return the suite and the id of each."""
        return {(flake.suite, flake.id) for flake in self.flakes}

    @property
    def standing(self) -> list[Change]:
        return [change for change in self.changes if change.state == "stands"]
