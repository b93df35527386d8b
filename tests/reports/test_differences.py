import re

from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import LCSseq

from orchestrator.reports.html.differences import mark_differences

WORDS = st.lists(st.sampled_from("abcd"), max_size=80)


@given(WORDS, WORDS)
def test_the_unmarked_words_are_a_longest_shared_subsequence(words, others):
    unmarked = re.sub("<mark>.*?</mark>", "", mark_differences(" ".join(words), " ".join(others))).split()
    assert len(unmarked) == LCSseq.similarity(unmarked, others) == LCSseq.similarity(words, others)


def test_a_long_answer_that_loops_has_only_its_other_words_marked():
    assert mark_differences("it is " * 2000 + "<b>", "it was " * 2000 + "<b>") == (
        "it <mark>is</mark> " * 2000 + "&lt;b&gt;"
    )
