"""A recording notes a short mark of each sample, since on other samples it would be a baseline that any model beats."""

import base64
import hashlib
from collections.abc import Iterator

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.notices import Code, Notice
from orchestrator.datasets.batches import Samples
from orchestrator.execution.checking.modes import load_mode
from orchestrator.execution.goldens.golden_files import get_expected, list_goldens
from orchestrator.plan.plans import Plan

MARKS = "samples"  # This is their key in a recording's note.
_MARK_BYTES, _MARK_CHARACTERS = 3, 4


class SampleMarks:
    """A sample goes by its name or, if it has none, by its label. Its inputs may differ from machine to machine."""

    def __init__(self) -> None:
        self._kind, self._marks = "", bytearray()

    def add(self, samples: Samples) -> None:
        if samples.names:
            self._kind, contents = "names", [name.encode(errors="replace") for name in samples.names]
        elif samples.labels is not None and dtypes.count_items(samples.labels):
            self._kind, contents = "labels", list(map(_to_bytes, dtypes.iter_items(samples.labels)))
        else:
            return
        self._marks += b"".join(hashlib.blake2b(each, digest_size=_MARK_BYTES).digest() for each in contents)

    def to_note(self) -> dict[str, str]:
        return {self._kind: base64.b64encode(self._marks).decode()} if self._marks else {}

    def find_doubts(self, plan: Plan) -> Iterator[Notice]:
        for kind, own in self.to_note().items():
            for golden in list_goldens(plan):
                noted = (about[MARKS].get(kind) for about in golden.read_notes() if isinstance(about.get(MARKS), dict))
                if places := [x for each in noted if isinstance(each, str) for x in _find_difference(own, each)]:
                    found = f"`expected` was recorded on other samples, from sample {min(places):,} on"
                    yield Notice(f"{found}; record it again, with a model that you trust", Code.STALE_RECORDING)


def may_be_a_baseline(plan: Plan) -> bool:
    """Tell whether stored outputs may be scored on labels. Any other check fails if they are stale."""
    return bool(get_expected(plan)) and (not plan.compare or any(load_mode(x).accepts_labels for x in plan.compare))


def _to_bytes(label: object) -> bytes:
    """Checks read the same labels with different dtypes."""
    array = np.asarray(label)
    return array.astype(np.float32).tobytes() if array.dtype.kind in "biuf" else repr(array.tolist()).encode()


def _find_difference(own: str, noted: str) -> Iterator[int]:
    """Yield the first sample that differs, if any does. Under a `limit`, one of them ends early."""
    if not (own.startswith(noted) or noted.startswith(own)):
        yield next(i for i, (a, b) in enumerate(zip(own, noted, strict=False)) if a != b) // _MARK_CHARACTERS
