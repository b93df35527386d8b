"""How often `history` flags a steady timing, and how often it finds a change. The peer is a simple rule."""

import numpy as np

from orchestrator.history.changes.series import Series
from orchestrator.history.store.tables import FigureKind, classify_timing

from made_up_runs import latencies, step
from timing import print_table

TRIALS, RUNS = 5000, 100


def ours(values):
    series = Series("", "", "median_ms", classify_timing("median_ms"), None, np.arange(len(values)), values)
    return [shift.start for shift in series.find_shifts()]


def row(title, levels_with, random):
    """`levels_with` gives the true levels for a change at some run, and whether that run is to be named."""
    flagged = named = flagged_by_the_peer = 0
    for _ in range(TRIALS):
        at = random.integers(10, RUNS - 9)
        levels, has_a_place = levels_with(at)
        values = latencies(random, levels)
        starts = ours(values)
        flagged += len(starts) > 0
        named += len(starts) == 1 and abs(starts[0] - at) <= 2
        flagged_by_the_peer += np.any(values[1:] > 1.05 * values[:-1])
    shares = [f"{count / TRIALS:.2%}" for count in (flagged, named, flagged_by_the_peer)]
    return title, shares[0], shares[1] if has_a_place else "", shares[2]


SERIES = {
    "steady": lambda _: (np.ones(RUNS), False),
    "steady, 1,000 runs": lambda _: (np.ones(1000), False),
    "a step of 5%": lambda at: (step(RUNS, at, 1, 1.05), True),
    "a step of 10%": lambda at: (step(RUNS, at, 1, 1.1), True),
    "a step of 30%": lambda at: (step(RUNS, at, 1, 1.3), True),
    "creep of 0.5% a run": lambda _: (1.005 ** np.arange(RUNS), False),
    "creep of 0.1% a run": lambda _: (1.001 ** np.arange(RUNS), False),
}


def draw_timings(random, count):
    return latencies(random, np.ones(count)), classify_timing("median_ms")


def draw_accuracies(random, count):
    """The model is right 90% of the time, and each run tests it on 1,000 new samples."""
    return random.binomial(1000, 0.9, count) / 1000, FigureKind(True)


def latest_row(title, draw, factors, random):
    """Count the series in which a change for the worse is found, once `factors` have scaled their runs."""
    shares = []
    for count in LENGTHS:
        flagged = 0
        for _ in range(TRIALS):
            values, kind = draw(random, count)
            shifts = Series("", "", "", kind, None, np.arange(count), values * factors(np.arange(count))).find_shifts()
            flagged += any(shift.rises != kind.higher_is_better for shift in shifts)
        shares.append(f"{flagged / TRIALS:.2%}")
    return title, *shares


LENGTHS = 5, 10, 20, 50
SHORT_SERIES = {
    "a steady timing": (draw_timings, np.ones_like),
    "30% slower from the 4th run": (draw_timings, lambda runs: 1.3 ** (runs >= 3)),
    "100 times as slow from the 4th run": (draw_timings, lambda runs: 100.0 ** (runs >= 3)),
    "10 times as slow in the last run": (draw_timings, lambda runs: 10.0 ** (runs == runs[-1])),
    "a steady accuracy with noise": (draw_accuracies, np.ones_like),
    "that accuracy, a tenth lower in the last 2 runs": (draw_accuracies, lambda runs: 0.9 ** (runs >= runs[-2])),
}

if __name__ == "__main__":
    random = np.random.default_rng(0)
    header = "series", "flagged", "named", "flagged by the peer"
    print_table(header, (row(title, levels_with, random) for title, levels_with in SERIES.items()))
    header = "series", *(f"{count} runs" for count in LENGTHS)
    print_table(header, (latest_row(title, *how, random) for title, how in SHORT_SERIES.items()))
