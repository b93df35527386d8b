"""Write msopst's error report: a CSV row for each mismatch, 50,000 to a file."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from orchestrator.checks.base import Artefacts, Batch
from orchestrator.checks.comparators.elementwise import rule
from orchestrator.checks.comparators.elementwise.scan import Scan
from orchestrator.checks.numerics.chunks import take_flat
from orchestrator.common.dtypes import TEXT, Array
from orchestrator.common.wording import to_spreadsheet_text
from orchestrator.system.spool import Spool

ROWS_PER_FILE = 50_000
HEADER = "Index,ExpectOut,RealOut,FpDiff,RateDiff\n"
_BYTE = np.dtype(np.uint8)
Rate = Callable[[Array, Array], Array]  # (d, the larger of |a| and |e|) → RateDiff


class ErrorReport:
    def __init__(self, artefacts: Artefacts, rate: Rate) -> None:
        self._artefacts, self._rate = artefacts, rate
        self._pending = Spool(_BYTE)  # The next file's rows.
        self._rows = self._files = self._elements_before = 0

    def add(self, batch: Batch, scan: Scan) -> None:
        for indices, _ in scan.find_mismatches(scan.failing if self._has_room() else ()):
            lines, room = self._format(batch, scan, indices), ROWS_PER_FILE - self._rows
            self._append(lines[:room])
            if not self._has_room():
                break
            if len(lines) > room:
                self._write(str(self._files))
                self._append(lines[room:])
        self._elements_before += math.prod(batch.full_shape)

    def close(self, *, keep: bool) -> None:
        if keep:
            self._write(str(self._files) if self._files else "")
            return
        for number in range(self._files):
            self._name_file(str(number)).unlink()

    def _append(self, lines: list[str]) -> None:
        self._pending.append(np.frombuffer("".join(lines).encode(), _BYTE))
        self._rows += len(lines)

    def _has_room(self) -> bool:
        return self._artefacts.all_mismatches or self._rows < ROWS_PER_FILE

    def _name_file(self, number: str) -> Path:
        return Path(f"{self._artefacts.prefix}_error_report{number}.csv")

    def _write(self, number: str) -> None:
        self._name_file(number).parent.mkdir(parents=True, exist_ok=True)
        self._name_file(number).write_bytes(HEADER.encode() + self._pending.read().tobytes())
        self._pending, self._rows = Spool(_BYTE), 0
        self._files += 1

    def _format(self, batch: Batch, scan: Scan, indices: Array) -> list[str]:
        a, e = take_flat(scan.actual, indices), take_flat(scan.expected, indices)
        positions = (_index_whole_batch(batch, indices) + self._elements_before + 1).tolist()
        if a.dtype == TEXT:
            return [f"{at:08d},{_quote_cell(y)},{_quote_cell(x)},,\n" for at, x, y in zip(positions, a, e, strict=True)]
        d = np.abs(rule.subtract(a, e))
        rate = self._rate(d, np.maximum(np.abs(rule.as_float(a)), np.abs(rule.as_float(e))))
        rows = zip(positions, _format_decimals(e), _format_decimals(a), d.tolist(), rate.tolist(), strict=True)
        return [f"{at:08d},{y},{x},{gap:.7f},{share:.7f}\n" for at, y, x, gap, share in rows]


def _format_decimals(values: Array) -> list[str]:
    if rule.is_wide_integer(values):
        return [f"{value}.0000000" for value in values.tolist()]
    return [f"{value:.7f}" for value in rule.as_float(values).tolist()]


def _quote_cell(text: str) -> str:
    return '"' + to_spreadsheet_text(text).replace('"', '""') + '"'


def _index_whole_batch(batch: Batch, indices: Array) -> Array:
    """Turn flat indices among the judged values into flat indices within the batch."""
    if not batch.full_shape or (batch.region is None and batch.kept is None):
        return indices
    first, *others = batch.locate(indices)
    return np.asarray(np.ravel_multi_index([first - batch.samples_before, *others], batch.full_shape))
