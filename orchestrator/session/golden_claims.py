"""Work out which places each case may record, so that no recording cuts short or destroys what a case needs."""

import functools
import math
import os
from collections import defaultdict
from pathlib import Path

from orchestrator.execution.goldens.golden_files import Golden, list_goldens, read_keys
from orchestrator.plan.dependencies import Place, list_stated_data
from orchestrator.suite.case_template import PlannedCase
from orchestrator.suite.problems import format_path


class GoldenClaims:
    def __init__(self, cases: list[PlannedCase], *, force: bool) -> None:
        self.goldens = {case.id: list_goldens(case.plan) for case in cases}
        self.places: dict[str, set[Place]] = {}  # A case → what it is to record.
        self.refusals: dict[str, str] = {}
        self.kept: set[str] = set()  # Some case needs nothing written to these files.
        self._within_wholes: dict[str, list[Golden]] = defaultdict(list)  # Another case writes these files whole.
        self._named = {place for each in self.goldens.values() for golden in each for place in golden.list_places()}
        known_keys = functools.cache(read_keys)
        for case in cases:
            goldens = self.goldens[case.id]
            wanted = (x.list_places() if force else x.find_missing_places(known_keys, self._named) for x in goldens)
            self.places[case.id] = places = set[Place]().union(*wanted)
            self.kept |= {golden.file for golden in goldens} - {file for file, _ in places}
            if file := _find_own_data(case, places):
                self.refusals[case.id] = f"it would overwrite its own data in {file}; give `expected` another file"
                places.clear()
        self._leave_to_the_longest(cases)
        self._leave_to_whole_files()

    def _leave_to_the_longest(self, cases: list[PlannedCase]) -> None:
        """A case with a lower `limit` reads the start of what a longer one records."""
        limits = {case.id: (case.plan.dataset and case.plan.dataset.limit) or math.inf for case in cases}
        longest: dict[Place, float] = defaultdict(float)
        for case_id, places in self.places.items():
            longest |= {place: max(longest[place], limits[case_id]) for place in places}
        for case_id, places in self.places.items():
            places -= {place for place in places if longest[place] > limits[case_id]}

    def _leave_to_whole_files(self) -> None:
        wholes = {file for places in self.places.values() for file, key in places if key is None}
        for case_id, places in self.places.items():
            for golden in self.goldens[case_id]:
                if golden.may_be_shared and golden.file in wholes:
                    self._within_wholes[case_id].append(golden)
                    places -= golden.list_places()

    def explain_unmet(self) -> dict[str, str]:
        """Once all is recorded, tell each case whose key is not in a file that another case wrote whole."""
        return {
            case_id: f"another case records {format_path(Path(file))} whole, with no {key!r}; name another file"
            for case_id, goldens in self._within_wholes.items()
            for golden in goldens
            for file, key in sorted(golden.find_missing_places(read_keys, set()))
        }


def _find_own_data(case: PlannedCase, places: set[Place]) -> str | None:
    """Return a file of the case's inputs or labels that recording these places would overwrite."""
    for name, part in list_stated_data(case.plan) if places else ():
        file, key = (part, None) if isinstance(part, str) else (part.file, part.key or name)
        if not (file and Path(file).exists()):
            continue
        real = Path(os.path.realpath(file))
        for golden, place in places:
            is_within = Path(os.path.realpath(golden)) in (real, real.parent)
            if is_within and (place in (None, key) or (key is None and place in (read_keys(real) or ()))):
                return format_path(Path(file))
    return None
