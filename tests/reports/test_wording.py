import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.common.wording import format_beside, format_percent, shorten_to_difference
from orchestrator.reports.html.differences import mark_differences

FINITE = st.floats(allow_nan=False, allow_infinity=False)


@pytest.mark.parametrize(
    ("value", "other", "text"),
    [(0.98765432, 0.5, "0.9877"), (0.94999912, 0.95, "0.94999912"), (1.0000000001, 1.0, "1.0000000001"), (7, 8, "7")],
)
def test_a_figure_has_the_digits_that_matter(value, other, text):
    assert format_beside(value, other) == text


def test_a_share_just_below_its_limit_does_not_read_as_the_limit():
    assert (format_percent(0.949996, 0.95), format_percent(0.95, 0.949996)) == ("94.9996%", "95%")


@given(FINITE, FINITE)
def test_numbers_that_differ_read_differently(a, b):
    assert (format_beside(a, b) == format_beside(b, a)) == (a == b) or a == b == 0


@given(st.text("ab \t\n\u00a0\u200be\u0301é<", max_size=8), st.text("ab \t\n\u00a0\u200be\u0301é<", max_size=8))
def test_texts_that_differ_have_a_visible_mark(a, b):
    marks = re.findall("<mark>(.*?)</mark>", mark_differences(a, b) + mark_differences(b, a))
    assert bool(marks) == (a != b)
    assert all(html.unescape(mark).isprintable() and mark.strip() for mark in marks)


@given(st.integers(0, 500), st.text(max_size=3), st.text(max_size=3))
def test_shortening_keeps_the_first_difference(common, a, b):
    first, second = shorten_to_difference(["x" * common + end + "y" * 200 for end in (a, b)], 80)
    assert (first == second) == (a == b) or "y" in a + b
    assert len(first) <= 80


def test_a_normalised_text_has_only_its_other_words_marked():
    marked = mark_differences(
        " It's a well-known flower, he said.", "ITS A WELL KNOWN FLOUR HE SAID", is_normalised=True
    )
    assert re.findall("<mark>(.*?)</mark>", marked) == ["flower,"]
