from hypothesis import given
from hypothesis import strategies as st

from orchestrator.minimiser import find_shortest_prefix, narrow_down, prune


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


@given(st.integers(1, 60), st.data())
def test_narrowing_down_keeps_the_first_bad_item_among_the_candidates(count, data):
    first_bad, unanswered = data.draw(st.integers(1, count)), data.draw(st.sets(st.integers(1, count)))
    tried = []

    def is_bad(item):
        tried.append(item)
        return None if item in unanswered else item >= first_bad

    goods, bad = narrow_down(0, count, lambda goods, bad: list(range(max(goods) + 1, bad)), is_bad)
    assert max(goods) < first_bad <= bad and unanswered.issuperset(range(max(goods) + 1, bad))
    assert len(tried) == len(set(tried)) and (unanswered or len(tried) <= count.bit_length())
