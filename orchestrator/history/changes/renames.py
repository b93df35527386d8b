"""Find which figure took another's place in a renaming, so that a loss can't come in with a new name."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.history.store.tables import CASE, FigureKind, Tables, index_groups
from orchestrator.records.results import IMPORTS_FOLLOW

_ENOUGH_INHERITED = 50  # Runs. An id that changes with every run would otherwise cost their square.


@dataclass(eq=False)
class Track:
    """A track is one figure of one case, under one name."""

    suite: str
    id: str
    figure: str
    kind: FigureKind
    rows: Array  # These index the table of figures.
    former: "Track | None" = None

    @property
    def family(self) -> tuple[str, ...]:
        """Return the figure's name without that of its output."""
        if self.kind.is_timing:
            return (self.figure,)
        return self.figure.partition(" ")[0].removesuffix(":"), self.figure.rpartition(": ")[2]

    @property
    def former_name(self) -> str | None:
        """Return the case's former id or, if that is the same, the figure's former name."""
        if self.former is None:
            return None
        return self.former.figure if self.former.id == self.id else self.former.id

    def gather_rows(self) -> Array:
        """Return its rows after those that it had under former names."""
        parts, track, count = [self.rows], self.former, 0
        while track and count < _ENOUGH_INHERITED:
            parts.append(track.rows)
            count += len(track.rows)
            track = track.former
        return np.concatenate(parts[::-1])


def link_renamed(tracks: list[Track], tables: Tables) -> None:
    """Set `former` where one figure ended just as another of its kind began, in its case or on the same data."""
    cases, owners = tables.cases, tables.figures["case"].to_numpy()
    values, runs, digests = tables.figures["value"].to_numpy(), cases["run"].to_numpy(), cases["digests"].to_numpy()
    measured = cases.loc[cases["counts"] & (np.bincount(owners, minlength=len(cases)) > 0), [*CASE, "run"]]
    whole = tables.runs[(tables.runs["scope"] == "whole") & ~tables.runs["is_foreign"]]
    runs_of_case = {x: measured["run"].to_numpy()[rows] for x, rows in index_groups(measured.groupby(CASE)).items()}
    runs_of_suite = {x: whole.index.to_numpy()[rows] for x, rows in index_groups(whole.groupby("suite")).items()}

    def locate_edge(track: Track, *, is_end: bool) -> Hashable | None:
        """Return what a figure's end has in common with the start of the one that replaces it."""
        owner, own = owners[track.rows[-1 if is_end else 0]], runs_of_case[track.suite, track.id]
        run = runs[owner]
        if run != own[-1 if is_end else 0]:
            return track.suite, track.family, "case", track.id, int(np.searchsorted(own, run + is_end))
        of_suite, data = runs_of_suite.get(track.suite, own[:0]), dict(digests[owner]).get("data", "")
        data = data.partition(IMPORTS_FOLLOW)[0]  # Older runs lack the rest, and a case must still continue theirs.
        place = int(np.searchsorted(of_suite, run + is_end))
        return (track.suite, track.family, "data", data, place) if data and place < len(of_suite) else None

    ended, begun = defaultdict(list), defaultdict(list)
    for track in tracks:
        if track.kind.higher_is_better is not None:
            ended[locate_edge(track, is_end=True)].append(track)
            begun[locate_edge(track, is_end=False)].append(track)
    for edge in filter(None, ended.keys() & begun.keys()):
        old, new = ended[edge], begun[edge]
        for i, j in _pair(values[[x.rows[-1] for x in old]], values[[x.rows[0] for x in new]]):
            if old[i].rows[-1] < new[j].rows[0]:
                new[j].former = old[i]


def _pair(old: Array, new: Array) -> Iterator[tuple[int, int]]:
    """Pair the values that are most alike, so that a mere renaming shows no change."""
    old, new = (np.nan_to_num(each, nan=-1e300, posinf=1e300, neginf=-1e300) for each in (old, new))
    if len(old) == len(new):
        return zip(np.argsort(old, kind="stable").tolist(), np.argsort(new, kind="stable").tolist(), strict=True)
    if len(old) < len(new):
        return ((i, int(np.abs(new - value).argmin())) for i, value in enumerate(old))
    return ((int(np.abs(old - value).argmin()), j) for j, value in enumerate(new))
