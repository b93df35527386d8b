"""`orchestrator.compare` beside numpy and torch, and beside merely reading both arrays."""

import contextlib
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

import orchestrator

from timing import alternately, print_table

SIZE = 50_000_000


def scenarios():
    random = np.random.default_rng(0)
    for dtype, atol, rtol in (("float32", 1e-5, 1e-5), ("float16", 1e-2, 1e-3), ("int8", 1, 0)):
        expected = (random.standard_normal(SIZE, np.float32) * (20 if dtype == "int8" else 1)).astype(dtype)
        close = expected + (np.arange(SIZE) % 2 * atol * (1 if dtype == "int8" else 0.5)).astype(dtype)
        yield dtype, "passing", close, expected, atol, rtol
        close[:: SIZE // 100] += 9
        yield dtype, "100 wrong", close, expected, atol, rtol
        yield dtype, "all wrong", expected + np.array(5, dtype), expected, atol, rtol


def read_both(*arrays):
    """The floor: two threads that touch every byte once."""
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda array: array.view(np.uint64).max(), arrays))


def quietly(function, *args, **options):
    with contextlib.suppress(AssertionError):
        function(*args, **options)


def measure(dtype, outcome, a, e, atol, rtol):
    def ours():
        assert orchestrator.compare(a, e, atol=atol, rtol=rtol).passed == (outcome == "passing")

    ours()  # Loads the kernel.
    tracemalloc.start()
    ours()
    extra = tracemalloc.get_traced_memory()[1] / a.nbytes
    tracemalloc.stop()
    bounds = {"atol": atol, "rtol": rtol}
    fast = alternately(
        {"ours": ours, "read": lambda: read_both(a, e), "allclose": lambda: np.allclose(a, e, **bounds)}, 7
    )
    slow = {
        "numpy": lambda: quietly(np.testing.assert_allclose, a, e, **bounds),
        "torch": lambda: quietly(torch.testing.assert_close, torch.from_numpy(a), torch.from_numpy(e), **bounds),
    }
    peers = [fast["allclose"], *alternately(slow, 1).values()]
    speedups = [f"{seconds / fast['ours']:.1f}×" for seconds in peers]
    return (
        dtype,
        outcome,
        f"{1000 * fast['ours']:.0f}",
        *speedups,
        f"{fast['ours'] / fast['read']:.2f}×",
        f"{extra:.1%}",
    )


if __name__ == "__main__":
    header = (
        "dtype",
        "outcome",
        "ms",
        "`np.allclose`",
        "`assert_allclose`",
        "`torch.testing`",
        "time / read",
        "extra memory",
    )
    print_table(header, [measure(*scenario) for scenario in scenarios()])
