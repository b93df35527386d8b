from math import inf, nan

import pytest

from orchestrator.session.noise import has_figure_moved, has_timing_moved


@pytest.mark.parametrize(
    ("name", "before", "noisy", "moved"),
    [
        ("peak_rss_mb", 91.855, 91.84, 120),
        ("median_ms", 10, 10.8, 11.5),
        ("median_ms", 0.01, 0.015, 0.05),
        ("percentile_ms", 10, 12, 14),
        ("throughput", 100, 90, 70),
        ("throughput", 100, 100, 0),
        ("growth_mb", -1, 3, 40),
    ],
)
def test_a_timing_moves_only_by_more_than_noise(name, before, noisy, moved):
    assert not has_timing_moved(name, before, noisy) and has_timing_moved(name, before, moved)


@pytest.mark.parametrize(
    ("before", "rounded", "moved"),
    [
        (0.5, 0.500001, 0.499),
        (0.999999, 0.999999, 0.99999),
        (10**6, 10**6, 10**6 + 1),
        (0, 0, 1e-9),
        (nan, nan, 1),
        (inf, inf, nan),
    ],
)
def test_a_figure_moves_by_more_than_rounding(before, rounded, moved):
    assert not has_figure_moved(before, rounded) and has_figure_moved(before, moved)
