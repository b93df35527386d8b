"""Compile the twin of `scan.count_up(rule.measure(…))`: one fused, vectorised pass at the speed of memory."""

import functools
import hashlib
import inspect
from typing import Any

import numpy as np

from orchestrator.checks.comparators.elementwise import compiled
from orchestrator.checks.comparators.elementwise.compiled import bits_of, float_of, round_up
from orchestrator.checks.comparators.elementwise.distance import have_exact_distance
from orchestrator.checks.comparators.elementwise.rule import TINY, Formula, Rule, within_sum
from orchestrator.checks.numerics.chunks import slice_flat
from orchestrator.checks.numerics.threaded_chunks import Scratch, share_out
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array

_COLUMNS = 6
_VALUES_PER_CALL, _COPIED_PER_CALL = 1 << 21, 1 << 19
_JUST_OVER_1 = 1 + 2.0**-51  # Rounding must not make a new maximum of a tie.
_INFINITY_BITS = int(np.float64(np.inf).view(np.int64))


@functools.cache
def _build_kernel(formula: Formula, read_a: Any, read_e: Any, steps_of: Any, has_one_bound: bool) -> Any:
    """Build a kernel. With `has_one_bound`, a block's figures follow from its steps, without the formula."""
    compiled.inlined(formula)
    # numba's cache watches this file only, and the closure: this ties it to the code that is inlined too.
    version = int.from_bytes(
        hashlib.sha256((inspect.getsource(formula) + inspect.getsource(compiled)).encode()).digest()[:7]
    )
    counts_steps, are_integers = steps_of is not compiled.count_no_steps, steps_of is compiled.count_integer_steps

    def kernel(sides: Any, block: int, limits: Any, policy: Any, out: Array, farthest: Array) -> None:
        _ = version
        (constants, steps_allowed, mask), (match_inf, match_nan) = limits, policy

        def is_unremarkable(row: int, largest: float, score: float, most_steps: Any) -> bool:
            """Tell that a block has no mismatch and beats no earlier one, far quicker than its figures would."""
            part = slice(row * block, (row + 1) * block)
            a, e, codes_a, codes_e = sides[0][part], sides[1][part], sides[2][part], sides[3][part]
            if are_integers and has_one_bound:
                narrow = type(steps_allowed)  # A vector holds more of those.
                most = narrow(0)
                for i in range(len(a)):
                    most = max(most, narrow(steps_of(codes_a[i], codes_e[i], mask)))
                return bool(most <= min(most_steps, steps_allowed))
            if counts_steps:
                return False
            share, within = min(score * _JUST_OVER_1, 1.0), 0
            for i in range(len(a)):
                x, y = read_a(a[i]), read_e(e[i])
                error, bound = formula(abs(x - y), abs(x), abs(y), constants)
                within += (error <= share * bound) & (abs(x - y) <= largest)
            return within == len(a)

        def summarise(row: int, with_care: bool) -> bool:
            part = slice(row * block, (row + 1) * block)
            a, e, codes_a, codes_e = sides[0][part], sides[1][part], sides[2][part], sides[3][part]
            count = unmatched = largest = score = excess = mismatch_error = 0
            most_steps = np.uint64(0)
            for i in range(len(a)):
                x, y, steps = read_a(a[i]), read_e(e[i]), steps_of(codes_a[i], codes_e[i], mask)
                if with_care:
                    finite = (abs(x) < np.inf) & (abs(y) < np.inf)
                    unmatched += not (finite | (match_inf & (x == y)) | (match_nan & (x != x) & (y != y)))
                    x, y, steps = (x, y, steps) if finite else (np.float64(0), np.float64(0), np.uint64(0))
                d, most_steps = abs(x - y), max(most_steps, steps)
                largest = 0 if are_integers else max(largest, bits_of(d))
                if has_one_bound:
                    count += steps > steps_allowed
                    continue
                error, bound = formula(round_up(steps) if counts_steps else d, abs(x), abs(y), constants)
                count += error > bound
                score = max(score, bits_of(error / (bound if bound > TINY else TINY)))
                excess = max(excess, bits_of(error - bound))
                mismatch_error = max(mismatch_error, bits_of(error) if error > bound else 0)
            if has_one_bound:
                error, bound = round_up(most_steps), constants[0]
                score, excess = bits_of(error / max(bound, TINY)), max(bits_of(error - bound), 0)
                mismatch_error = bits_of(error) if count else 0
            out[row, 0], out[row, 1], farthest[row] = count + unmatched, unmatched, most_steps
            out[row, 2] = round_up(most_steps) if are_integers else float_of(largest)
            out[row, 3], out[row, 4], out[row, 5] = float_of(score), float_of(excess), float_of(mismatch_error)
            return largest < _INFINITY_BITS

        largest_yet, score_yet, steps_yet, follows_a_mismatch = 0.0, 0.0, np.uint64(0), False
        for row in range(len(out)):
            if not follows_a_mismatch and is_unremarkable(row, largest_yet, score_yet, steps_yet):
                continue
            if not summarise(row, False):  # Rare, so NaN and infinity get a pass of their own.
                summarise(row, True)
            largest_yet, score_yet = max(largest_yet, out[row, 2]), max(score_yet, out[row, 3])
            steps_yet, follows_a_mismatch = max(steps_yet, farthest[row]), out[row, 0] > 0

    # The name picks the cache's files. Kernels that shared them could be swapped when two processes write at once.
    parts = [each.__name__.strip("_") for each in (formula, read_a, read_e, steps_of)]
    kernel.__qualname__ = ".".join([*parts, str(has_one_bound)])
    return compiled.compile_function(kernel)


def summarise_blocks(rule: Rule, actual: Array, expected: Array, block: int) -> tuple[Array, int]:
    """Return a row of figures per block, and the most steps between two values.

    A row has mismatches, unmatched, and the maxima of d, score, excess and a mismatch's error.
    A block with no mismatch and none of the whole's maxima may be left as zeros.
    The steps are exact for `ulp` and 64-bit integers.
    """
    has_one_bound = rule.formula is within_sum and not rule.relative
    steps_of, counted_in = _choose_counter(rule, actual, expected, has_one_bound)
    readers = compiled.choose_reader(actual.dtype), compiled.choose_reader(expected.dtype)
    kernel = _build_kernel(rule.formula, *readers, steps_of, has_one_bound and counted_in is not None)
    out = np.zeros((-(-actual.size // block), _COLUMNS))
    farthest = np.zeros(len(out), np.uint64)
    unsigned = np.dtype(np.uint64 if counted_in is None else f"u{counted_in.itemsize}")
    steps_allowed = unsigned.type(int(min(rule.absolute, np.iinfo(unsigned).max)))
    limits = tuple(map(float, rule.constants)), steps_allowed, 2 ** (8 * actual.itemsize - 1) - 1
    is_read_in_place = actual.dtype == expected.dtype and all(map(compiled.is_read_in_place, (actual, expected)))
    step = _VALUES_PER_CALL if is_read_in_place else _COPIED_PER_CALL
    policy = rule.nonfinite != "reject", rule.nonfinite == "match_all"

    def work(scratch: Scratch, start: int) -> None:
        a, e = (slice_flat(side, start, start + step) for side in (actual, expected))
        values = compiled.make_readable(a, scratch, "actual"), compiled.make_readable(e, scratch, "expected")
        codes = values if counted_in is None else (_to_codes(a, counted_in), _to_codes(e, counted_in))
        rows = slice(start // block, (start + step) // block)
        kernel((*values, *codes), block, limits, policy, out[rows], farthest[rows])

    share_out(work, range(0, actual.size, step), actual.size)
    return out, int(farthest.max())


def _choose_counter(rule: Rule, actual: Array, expected: Array, has_one_bound: bool) -> tuple[Any, Any]:
    """Return the function that counts the steps between two values, and the dtype in which it does."""
    if rule.distance and dtypes.kind_of(actual.dtype) == "float":
        return compiled.count_float_steps, actual.dtype
    are_integers = actual.dtype.kind in "iu" and expected.dtype.kind in "iu"
    if have_exact_distance(actual, expected) or (are_integers and has_one_bound):
        return compiled.count_integer_steps, np.result_type(actual, expected)
    return compiled.count_no_steps, None


def _to_codes(chunk: Array, dtype: Any) -> Array:
    return compiled.view_for_kernel(
        chunk.astype(dtype, copy=False), dtype if dtype.kind in "iu" else f"i{dtype.itemsize}"
    )
