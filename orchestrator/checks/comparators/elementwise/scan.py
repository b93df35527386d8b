"""Sum up each block of a batch in one pass, with numpy or, where it pays, a compiled kernel."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from orchestrator.checks.comparators.elementwise.rule import (
    Measured,
    Rule,
    count_steps,
    have_exact_distance,
    is_wide_integer,
    measure,
)
from orchestrator.checks.numerics.chunks import measure_rows, slice_flat
from orchestrator.common import dtypes
from orchestrator.common.disk_arrays import is_on_disk
from orchestrator.common.dtypes import Array

BLOCK = 1 << 13  # Its float64 temporaries stay below the size at which malloc asks the system for memory.
# Loading the kernel takes about as long as numpy needs for this many elements.
KERNEL_PAYS_AFTER = 1 << 24
# Only large tensors in memory count: for the others, numba would nearly double the memory to save little.
_LARGE = 1 << 22
_KERNEL_MODULE = "orchestrator.checks.comparators.elementwise.kernel"
_elements_seen = 0


@dataclass(slots=True)
class Tally:
    mismatches: int = 0
    unmatched: int = 0
    max_abs_error: float = 0
    max_distance: float = 0
    max_score: float = 0  # The highest error / bound of a finite pair.
    max_excess: float = 0  # The highest error − bound.
    max_mismatch_error: float = 0

    def add(self, other: "Tally") -> None:
        self.mismatches += other.mismatches
        self.unmatched += other.unmatched
        self.max_abs_error = max(self.max_abs_error, other.max_abs_error)
        self.max_distance = max(self.max_distance, other.max_distance)
        self.max_score = max(self.max_score, other.max_score)
        self.max_excess = max(self.max_excess, other.max_excess)
        self.max_mismatch_error = max(self.max_mismatch_error, other.max_mismatch_error)


@dataclass(slots=True)
class Scan:
    """A scan holds a batch's tally, and the blocks that have its mismatches, for a closer look."""

    rule: Rule
    actual: Array
    expected: Array
    tally: Tally
    failing: list[int]
    scores: list[float]  # The worst in each failing block.

    def find_mismatches(self, blocks: Iterable[int]) -> Iterator[tuple[Array, Array]]:
        """Yield, for each block, the flat indices of its mismatches and their scores."""
        for block in blocks:
            measured = _measure_block(self.rule, self.actual, self.expected, block)
            found = np.flatnonzero(measured.mismatch)
            yield found + block * BLOCK, measured.score[found]

    def count_failing_rows(self) -> int:
        _, width = measure_rows(self.actual)
        count, previous = 0, -1
        for indices, _ in self.find_mismatches(self.failing):
            rows = indices // width
            count += int(np.count_nonzero(np.diff(rows, prepend=previous)))
            previous = rows[-1]
        return count


def scan(rule: Rule, actual: Array, expected: Array) -> Scan:
    result = Scan(rule, actual, expected, Tally(), [], [])
    blocks: Iterable[int] = range(-(-actual.size // BLOCK))
    if actual.size > BLOCK and _should_use_kernel(rule, actual, expected):
        blocks = _scan_with_kernel(result)
    for block in blocks:
        tally = count_up(_measure_block(rule, actual, expected, block))
        result.tally.add(tally)
        if tally.mismatches:
            result.failing.append(block)
            result.scores.append(np.inf if tally.unmatched else tally.max_score)
    return result


def count_up(measured: Measured) -> Tally:
    tally = Tally(int(np.count_nonzero(measured.mismatch)), 0, measured.max_abs_error, measured.max_distance)
    if measured.max_distance:
        finite = True if measured.unmatched is None else ~measured.unmatched
        tally.max_score = measured.score.max(where=finite, initial=0).item()
    if tally.mismatches:
        tally.unmatched = 0 if measured.unmatched is None else int(np.count_nonzero(measured.unmatched))
        tally.max_excess = max((measured.error - measured.bound).max().item(), 0)
        tally.max_mismatch_error = measured.error.max(where=measured.mismatch, initial=0).item()
    return tally


def _measure_block(rule: Rule, actual: Array, expected: Array, block: int) -> Measured:
    start, stop = block * BLOCK, (block + 1) * BLOCK
    return measure(rule, slice_flat(actual, start, stop), slice_flat(expected, start, stop))


def _should_use_kernel(rule: Rule, actual: Array, expected: Array) -> bool:
    global _elements_seen
    if not _can_use_kernel(rule, actual, expected):
        return False
    _elements_seen += actual.size if actual.size >= _LARGE and not is_on_disk(actual) else 0
    return (_elements_seen >= KERNEL_PAYS_AFTER or _KERNEL_MODULE in sys.modules) and _can_compile()


def _can_compile() -> bool:
    import numba

    return not numba.config.DISABLE_JIT


def _can_use_kernel(rule: Rule, a: Array, e: Array) -> bool:
    if {dtypes.kind_of(a.dtype), dtypes.kind_of(e.dtype)} & {"complex", "str"}:
        return False
    if rule.distance is not None:
        return rule.distance is count_steps and not (dtypes.is_narrow(a.dtype) and a.itemsize == 1)
    return have_exact_distance(a, e) or not (is_wide_integer(a) or is_wide_integer(e))


def _scan_with_kernel(result: Scan) -> range:
    """Scan with the kernel, and return the blocks that are left to numpy."""
    from orchestrator.checks.comparators.elementwise.kernel import summarise_blocks

    blocks, steps = summarise_blocks(result.rule, result.actual, result.expected, BLOCK)
    mismatches, unmatched, largest, score, excess, mismatch_error = blocks.T
    if np.isinf(largest).any():  # Finite values whose difference overflows.
        return range(len(blocks))
    peak = steps if have_exact_distance(result.actual, result.expected) else largest.max().item()
    maxima = (column.max().item() for column in (score, excess, mismatch_error))
    farthest = steps if result.rule.distance else peak
    result.tally = Tally(int(mismatches.sum()), int(unmatched.sum()), peak, farthest, *maxima)
    failing = np.flatnonzero(mismatches)
    result.failing, result.scores = failing.tolist(), np.where(unmatched > 0, np.inf, score)[failing].tolist()
    return range(0)
