"""How often `history` flags a steady timing, and how often it finds a change. The peer is a simple rule."""

import numpy as np

from orchestrator.history.kinds import kind_of_timing
from orchestrator.history.series import Series

from made_up_runs import latencies, step
from timing import print_table

TRIALS, RUNS = 5000, 100


def ours(values):
    series = Series("", "", "median_ms", kind_of_timing("median_ms"), None, np.arange(len(values)), values)
    return [shift.start for shift in series.shifts()]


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

if __name__ == "__main__":
    random = np.random.default_rng(0)
    header = "series", "flagged", "named", "flagged by the peer"
    print_table(header, (row(title, levels_with, random) for title, levels_with in SERIES.items()))
