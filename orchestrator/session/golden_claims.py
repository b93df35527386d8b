"""Work out which places each case may record, so that no recording cuts short or destroys what a case needs."""

import functools
import math
import os
from pathlib import Path

from orchestrator.execution.goldens.golden_files import list_goldens, read_keys, read_noted_outputs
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
        self._ceded: dict[str, dict[Place, str]] = {}  # A case → the places that it leaves to others, and to which.
        self._read_notes = functools.cache(read_noted_outputs)
        self._named = {place for each in all_goldens.values() for golden in each for place in golden.list_places()}
        self._fittest: dict[Place, PlannedCase] = {}
        for case in sorted(rivals, key=lambda case: (_rank(case), case.id in self.goldens)):
            for golden in all_goldens[case.id]:
                self._fittest |= dict.fromkeys(map(self._widen, golden.list_places()), case)
        known_keys = functools.cache(read_keys)
        for case in cases:
            goldens = self.goldens[case.id]
            wanted = (x.list_places() if force else x.find_missing_places(known_keys, self._named) for x in goldens)
            self._claim(case, set[Place]().union(*wanted))
        self._leave_to_whole_files()

    def _widen(self, place: Place) -> Place:
        """Where any case names a file whole, all of its keys are one place."""
        return (place[0], None) if (place[0], None) in self._named else place

    def _claim(self, case: PlannedCase, wanted: set[Place]) -> None:
        self.kept |= {golden.file for golden in self.goldens[case.id]} - {file for file, _ in wanted}
        fittest = {place: self._fittest[self._widen(place)] for place in wanted}
        ceded = {place: other.id for place, other in fittest.items() if _rank(other) > _rank(case)}
        places = wanted - ceded.keys()
        if refusal := self._explain_ceding(ceded) or self._explain_loss(case, places):
            self.refusals[case.id], places, ceded = refusal, set(), {}
        self.places[case.id], self._ceded[case.id] = places, ceded

    def _explain_ceding(self, ceded: dict[Place, str]) -> str | None:
        for (file, _), other in ceded.items():
            if other not in self.goldens:
                return f"{format_path(Path(file))} is shared with the case {other!r}, which records it; select that"
        return None

    def _explain_loss(self, case: PlannedCase, places: set[Place]) -> str | None:
        """Say what recording these places would destroy, if anything."""
        if file := _find_own_data(case, places):
            return f"it would overwrite its own data in {file}; give `expected` another file"
        for golden in () if case.plan.reference else self.goldens[case.id]:
            is_replaced = not places.isdisjoint(golden.list_places()) and os.path.exists(golden.file)  # noqa: PTH110
            if is_replaced and any(about.get("side") == "reference" for about in golden.read_notes(self._read_notes)):
                found = f"{format_path(Path(golden.file))} holds a reference's outputs, and the case has none now"
                return f"{found}; give it that, or delete the file"
        return None

    def _leave_to_whole_files(self) -> None:
        wholes = {file: case_id for case_id, places in self.places.items() for file, key in places if key is None}
        for case_id, places in self.places.items():
            self._ceded[case_id] |= {(file, key): wholes[file] for file, key in places if key and file in wholes}
            places.difference_update(self._ceded[case_id])

    def explain_unmet(self) -> dict[str, str]:
        """Once all is recorded, tell each case which place it left to another in vain."""
        unmet, known_keys = {}, functools.cache(read_keys)
        for case_id, ceded in self._ceded.items():
            missing = (x.find_missing_places(known_keys, set()) for x in self.goldens[case_id] if ceded)
            for file, key in sorted(ceded.keys() & set[Place]().union(*missing), key=str):
                found = f"{format_path(Path(file))} is left to the case {ceded[file, key]!r}"
                unmet[case_id] = f"{found}, which recorded {f'no {key!r}' if key else 'nothing'}; name another file"
        return unmet


def _rank(case: PlannedCase) -> tuple[bool, bool, float]:
    """Of the cases that share a place, only those that rank highest record it."""
    plan = case.plan
    return (
        bool(plan.reference),
        bool(plan.reference or not plan.xfail),
        (plan.dataset and plan.dataset.limit) or math.inf,
    )


def _find_own_data(case: PlannedCase, places: set[Place]) -> str | None:
    """Return a file of the case's inputs or labels that recording these places would overwrite."""
    for name, part in list_stated_data(case.plan) if places else ():
        file, key = (part, None) if isinstance(part, str) else (part.file, part.key or name)
        if not (file and Path(file).exists()):
            continue
        real = Path(os.path.realpath(file))
        for golden, place in places:
            target = Path(os.path.realpath(golden))
            is_same = place in (None, key) or (key is None and target == real and place in (read_keys(real) or ()))
            # The folder of an ONNX test holds its outputs too.
            is_among_them = target.parent == real and os.path.exists(target) and not target.match("output_*.pb")  # noqa: PTH110
            if is_among_them or (is_same and target in (real, real.parent)):
                return format_path(Path(file))
    return None
