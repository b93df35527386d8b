"""Find shifts in a benchmark's figures, which have noise and spikes."""

import functools

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.history.shifts.leaps import add_leaps, exceeds_best_level
from orchestrator.history.shifts.levels import Shift
from orchestrator.history.shifts.noisy_shifts import find_noisy_shifts
from orchestrator.history.store.tables import FigureKind

# The least that counts as a change:
_OF_A_TIMING = 0.03  # Relative.
_OF_GROWTH = 1.0  # MiB.
_LEAPS = 6, 4, 2.5  # Factors, for one that has lasted one run, two, and more.
_EARLY_STEP = 1.2  # A factor.
_MARGIN_OF_A_LEAP = 0.1  # Relative. So few runs say little about its level.


def find_timing_shifts(values: Array, kind: FigureKind) -> list[Shift]:
    is_leap = functools.partial(exceeds_best_level, sizes=np.log(_LEAPS).tolist())
    amounts = 1000 / values if kind.higher_is_better else np.maximum(values, 0)  # A rate becomes a time.
    with_leaps = functools.partial(
        add_leaps, costs=np.log(amounts + kind.jitter), is_leap=is_leap, least_early=np.log(_EARLY_STEP)
    )
    if kind.is_growth:
        return with_leaps(find_noisy_shifts(values, _OF_GROWTH), values, margin=_OF_GROWTH)
    logs = np.log(values)  # A timing's noise grows with it.
    shifts = with_leaps(find_noisy_shifts(logs, np.log1p(_OF_A_TIMING)), logs, margin=np.log1p(_MARGIN_OF_A_LEAP))
    return [_undo_logarithms(shift) for shift in shifts]


def _undo_logarithms(shift: Shift) -> Shift:
    before, after = (float(f"{np.exp(level):.12g}") for level in (shift.before, shift.after))
    margin = min(before, after) * float(np.expm1(shift.margin))
    return shift._replace(before=before, after=after, margin=margin, is_relative=True)
