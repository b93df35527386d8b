from hypothesis import given
from hypothesis import strategies as st

from orchestrator.minimiser import find_shortest_prefix, prune


@given(st.integers(1, 300), st.data())
def test_the_shortest_prefix_is_found_in_few_trials(count, data):
    needed, tried = data.draw(st.integers(1, count)), []

    def holds(items):
        tried.append(len(items))
        return len(items) >= needed

    assert find_shortest_prefix(range(count), holds) == list(range(needed))
    assert len(tried) <= 14 and count not in tried


@given(st.sets(st.integers(0, 9)), st.booleans())
def test_of_few_items_just_the_needed_ones_stay_whatever_the_guess(needed, guess):
    assert prune(range(10), lambda items: needed <= set(items), lambda _: guess) == sorted(needed)


def test_a_good_guess_drops_many_items_in_one_trial():
    tried = []
    kept = prune(range(200), lambda items: not tried.append(items), lambda gone: all(each % 10 for each in gone))
    assert (kept, len(tried)) == (list(range(0, 200, 10)), 1)
