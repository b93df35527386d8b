from orchestrator.checks.excerpts import Excerpts
from orchestrator.records.explanations import Explanation, Sample


def cut(*texts, others=()):
    explanation = Explanation(samples=[Sample(row=0, kind="wrong", text=text) for text in texts])
    Excerpts(others).cut_texts_of(explanation)
    return [sample.text for sample in explanation.samples]


def test_each_of_several_shared_starts_is_dropped_and_a_shared_end_is_cut():
    texts = [f"{start * 100}question {i}{' and more' * 100}" for start in ("be kind ", "be brief ") for i in range(2)]
    shown = cut(*texts)
    assert [text.index(f"question {i % 2}") < 60 for i, text in enumerate(shown)] == [True] * 4
    assert len(set(shown)) == 4 and max(map(len, shown)) == 300


def test_a_lone_sample_is_told_from_those_that_passed():
    assert cut("be kind " * 100 + "why", others=["be kind " * 100 + "how"])[0].endswith("kind why")


def test_texts_that_fit_or_that_share_nothing_keep_their_start():
    premise = "a premise " * 15
    assert cut(premise + "yes", premise + "no", "other", None) == [premise + "yes", premise + "no", "other", None]
    assert cut("x" * 400, "x" * 400) == ["x" * 299 + "…"] * 2
