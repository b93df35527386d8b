import math

import pytest

from orchestrator.analysis.mend.allowance import Reading, measure_use
from orchestrator.records.results import DECIBELS, Check, Margin


def read(figure, limit, whole, *folds):
    def judge(value):
        margin = Margin.at_least(figure, value, limit)
        return {"gate": Check(mode="any", passed=margin.holds, margins=[margin])}

    return Reading(judge(whole), dict(enumerate(map(judge, folds))))


def test_samples_that_even_the_source_fails_on_still_measure_a_loss():
    on_all = read("value", 0.9, 0.94).whole
    assert measure_use(read("value", 0.9, 0.84), read("value", 0.9, 0.85), on_all).share == pytest.approx(0.25)


def test_answers_that_are_lost_and_gained_alike_are_not_taken_for_no_loss():
    source = read("value", 0.88, *[0.9] * 5)
    lucky = measure_use(read("value", 0.88, 0.9, 0.8, 1, 0.8, 1), source, source.whole)
    assert (lucky.share, lucky.is_within(0.5), lucky.is_within(1)) == (0, False, True)
    assert measure_use(source, source, source.whole).is_within(0.5)


@pytest.mark.parametrize(("worst", "is_enough"), [(0.996, False), (0.997, True)])
def test_a_gate_on_the_worst_sample_gets_more_room(worst, is_enough):
    source = read("cosine", 0.99, 1, 1, 1, 1)
    assert (
        measure_use(read("cosine", 0.99, worst, worst, 0.998, 0.998), source, source.whole).is_within(0.5) == is_enough
    )


@pytest.mark.parametrize(("decibels", "share"), [(30, 0.1), (20, 1), (math.inf, 0), (math.nan, math.inf)])
def test_decibels_go_by_the_power_of_the_noise(decibels, share):
    source = read(DECIBELS, 20, math.inf)
    assert measure_use(read(DECIBELS, 20, decibels), source, source.whole).share == pytest.approx(share)
