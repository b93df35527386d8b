"""A recording notes a short mark of each sample, since on other samples it would be a baseline that any model beats."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from orchestrator.checks.gating.gates import Gates
from orchestrator.common import dtypes
from orchestrator.common.notices import Code, Notice
from orchestrator.execution.batches.side_batch import CaseBatch
from orchestrator.execution.checking.modes import load_mode
from orchestrator.execution.goldens.golden_files import get_expected, list_goldens
from orchestrator.plan.plans import Plan

MARKS = "samples"  # This is their key in a recording's note.
_MARK_BYTES, _MARK_CHARACTERS = 3, 4


class SampleMarks:
    """A sample goes by its name. One with none is the same if its inputs or its label are.

    Its inputs may differ with the model, the batch or the machine, and its label with the case.
    """

    def __init__(self) -> None:
        self._marks = defaultdict[str, bytearray](bytearray)

    def add(self, batch: CaseBatch) -> None:
        samples, read = batch.samples, batch.as_read
        if samples.names:
            self._mark("names", samples.names)
            return
        if samples.labels is not None and dtypes.count_items(samples.labels):
            self._mark("labels", dtypes.iter_items(samples.labels))
        if columns := [dtypes.iter_items(read.inputs[name]) for name in sorted(read.list_row_inputs())]:
            self._mark("inputs", map(list, zip(*columns, strict=False)))

    def _mark(self, kind: str, items: Iterable[Any]) -> None:
        for item in items:
            self._marks[kind] += hashlib.blake2b(_to_bytes(item), digest_size=_MARK_BYTES).digest()

    def to_note(self) -> dict[str, str]:
        return {kind: base64.b64encode(marks).decode() for kind, marks in self._marks.items()}

    def find_doubts(self, plan: Plan) -> Iterator[Notice]:
        own = self.to_note()
        for about in (each for golden in (list_goldens(plan) if own else ()) for each in golden.read_notes()):
            noted = about[MARKS] if isinstance(about.get(MARKS), dict) else {}
            places = [_find_difference(own[kind], str(noted[kind])) for kind in own.keys() & noted.keys()]
            if places and min(places) >= 0:
                found = f"`expected` was recorded on other samples, from sample {min(places):,} on"
            elif not places and any(
                isinstance(x.options, Gates) and x.options.compare_sides for x in plan.compare or ()
            ):
                found = "a gate goes by `expected`, whose recording doesn't say which samples it was made on"
            else:
                continue
            yield Notice(f"{found}; record it again, with a model that you trust", Code.STALE_RECORDING)


def may_be_a_baseline(plan: Plan) -> bool:
    """Tell whether stored outputs may be scored on labels. Any other check fails if they are stale."""
    return bool(get_expected(plan)) and (not plan.compare or any(load_mode(x).accepts_labels for x in plan.compare))


def _to_bytes(value: Any) -> bytes:
    """Models and checks read the same numbers with different dtypes."""
    if isinstance(value, (list, tuple, dict)):
        return b",".join(map(_to_bytes, value.values() if isinstance(value, dict) else value))
    if (array := np.asarray(value)).dtype.kind in "OUS":
        return str(array.tolist()).encode(errors="replace")
    numbers = dtypes.widen(array).real.astype(np.float32)
    with np.errstate(all="ignore"):
        return bytes(np.where(numbers == np.round(numbers), numbers, numbers.astype(np.float16)).tobytes())


def _find_difference(own: str, noted: str) -> int:
    """Return the first sample that differs, or -1. Under a `limit`, one of them ends early."""
    return next((i // _MARK_CHARACTERS for i, (a, b) in enumerate(zip(own, noted, strict=False)) if a != b), -1)
