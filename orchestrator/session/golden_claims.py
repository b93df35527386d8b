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
    def __init__(self, cases: list[PlannedCase], whole_suite: list[PlannedCase], *, force: bool) -> None:
        rivals = [case for case in whole_suite if case.plan.sides and not case.plan.skip]
        all_goldens = {case.id: list_goldens(case.plan) for case in rivals}
        self.goldens = {case.id: all_goldens[case.id] for case in cases}
        self.places: dict[str, set[Place]] = {}  # A case → what it is to record.
        self.refusals: dict[str, str] = {}
        self.kept: set[str] = set()  # Some case needs nothing written to these files.
        self._within_wholes: dict[str, list[Golden]] = defaultdict(list)  # Another case writes these files whole.
        fittest: dict[Place, PlannedCase] = {}
        for case in sorted(rivals, key=lambda case: (_rank(case), case.id in self.goldens)):
            fittest |= {place: case for golden in all_goldens[case.id] for place in golden.list_places()}
        known_keys, named = functools.cache(read_keys), set(fittest)
        for case in cases:
            goldens = self.goldens[case.id]
            wanted = (x.list_places() if force else x.find_missing_places(known_keys, named) for x in goldens)
            places = set[Place]().union(*wanted)
            self.kept |= {golden.file for golden in goldens} - {file for file, _ in places}
            ceded = {place: fittest[place] for place in places if _rank(fittest[place]) > _rank(case)}
            places -= ceded.keys()
            refusal = self._explain_ceding(ceded) or _explain_loss(case, goldens, places)
            self.places[case.id] = set() if refusal else places
            self.refusals |= {case.id: refusal} if refusal else {}
        self._leave_to_whole_files()

    def _explain_ceding(self, ceded: dict[Place, PlannedCase]) -> str | None:
        for (file, _), other in ceded.items():
            if other.id not in self.goldens:
                return f"{format_path(Path(file))} is shared with the case {other.id!r}, which records it; select that"
        return None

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


def _rank(case: PlannedCase) -> tuple[bool, bool, float]:
    """Of the cases that share a place, only those that rank highest record it."""
    plan = case.plan
    return (
        bool(plan.reference),
        bool(plan.reference or not plan.xfail),
        (plan.dataset and plan.dataset.limit) or math.inf,
    )


def _explain_loss(case: PlannedCase, goldens: list[Golden], places: set[Place]) -> str | None:
    """Say what recording these places would destroy, if anything."""
    if file := _find_own_data(case, places):
        return f"it would overwrite its own data in {file}; give `expected` another file"
    for golden in () if case.plan.reference else goldens:
        is_replaced = not places.isdisjoint(golden.list_places()) and os.path.exists(golden.file)  # noqa: PTH110
        if is_replaced and any(about.get("side") == "reference" for about in golden.read_notes()):
            file = format_path(Path(golden.file))
            return f"{file} holds a reference's outputs, and the case has none now; give it that, or delete the file"
    return None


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
