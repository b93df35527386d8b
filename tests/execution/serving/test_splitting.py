import functools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from orchestrator.datasets.tokens.spelling import Spelling
from orchestrator.execution.serving.shown_text import ShownText
from orchestrator.execution.serving.splitting import Splitter

MERGES = [("h", "e"), ("l", "l"), ("he", "ll"), ("hell", "o"), ("ll", "o"), ("_", "hello"), ("_", "a")]
END, HIDDEN = "<end>", "<hidden>"


@functools.cache
def build(kind):
    """Return a tokenizer, and the id of each token by its name, in which `_` stands for the space."""
    space = {"bytes": "Ġ", "pieces": "▁"}[kind]
    merges = [tuple(part.replace("_", space) for part in pair) for pair in MERGES]
    letters = (
        sorted(pre_tokenizers.ByteLevel.alphabet())
        if kind == "bytes"
        else [*"▁aehlo", *(f"<0x{x:02X}>" for x in range(256))]
    )
    names = [*letters, *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({name: i for i, name in enumerate(names)}, merges, byte_fallback=kind == "pieces"))
    if kind == "bytes":
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            decoders.ByteLevel(),
        )
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
        tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens([END, HIDDEN])
    return tokenizer, Spelling(tokenizer)


def find_ids(kind, pieces):
    tokenizer, spelling = build(kind)
    by_bytes = {spelling.spell(token): token for token in range(tokenizer.get_vocab_size())}
    return [by_bytes[piece if isinstance(piece, bytes) else piece.encode()] for piece in pieces]


def measure(kind, liked, text, *, is_chat=False, most=None):
    """Return the widest gap of a text, for a reference that would say only `liked`, or any of a list of such."""
    tokenizer, spelling = build(kind)
    ways = [find_ids(kind, way) for way in (liked if isinstance(liked[0], list) else [liked])]

    def score(tokens):
        scores = np.full(tokenizer.get_vocab_size(), -10.0)
        for rank, way in reversed(list(enumerate(ways))):
            if way[: len(tokens)] == tokens and len(way) > len(tokens):
                scores[way[len(tokens)]] = -0.05 * rank
        scores[0] = 0 if scores.max() == -10 else scores[0]
        return scores

    end = find_ids(kind, [END])
    splitter = Splitter(ShownText(text.encode(), spelling, is_chat=is_chat), spelling, end, end)
    steps, _ = splitter.split(score, spelling.encode_answer(text), most or len(ways[0]), 0.1)
    return max(step.gap for step in steps)


KINDS = pytest.mark.parametrize("kind", ["bytes", "pieces"])
DAY = [b"\xe6", b"\x97", b"\xa5"]


@KINDS
@given(st.text())
def test_an_answers_tokens_spell_it(kind, text):
    _, spelling = build(kind)
    text = " " + text.replace("▁", "")
    assert spelling.spells(spelling.encode_answer(text), text) or text == " "


@KINDS
def test_any_likely_split_counts(kind):
    assert measure(kind, [" a", "he", "llo", END], " ahello") == 0
    assert measure(kind, [[" a", "he", "a", END], [" a", "hell", "o", END]], " ahello") == pytest.approx(0.05)
    assert measure(kind, [" a", "he", "llo", END], " ahellol") == 10


@KINDS
@pytest.mark.parametrize(
    ("liked", "text", "is_chat", "is_right"),
    [
        ([" a", HIDDEN, "hello", END], " ahello", False, True),
        (["\n", " hello", "\n", END], "hello", True, True),
        (["\n", " hello", END], " hello", False, False),
        ([" hello", "\n", END], " hello", False, False),
        ([" a", "\n", "hello", END], "ahello", True, False),
        ([" hello", END], "\n hello", True, False),
        ([" a", *DAY, END], " a日", False, True),
        ([" a", *DAY[:2]], " a", False, True),
        ([" a", *DAY[:2]], " a\ufffd", False, True),
        ([" a", *DAY], " a", False, False),
        ([" a", *DAY, END], " a\ufffd\ufffd\ufffd", False, False),
        ([" a", END], " a\ufffd", True, False),
        ([" a", "\n"], " a\ufffd", True, False),
        ([" a", *DAY[:2], "hello", END], " a\ufffdhello", False, True),
        ([" a", *DAY, "hello", END], " a\ufffd\ufffd\ufffdhello", False, False),
        ([" a", DAY[0], DAY[0], DAY[1], DAY[0], *DAY, END], " a\ufffd\ufffd\ufffd日", True, True),
        ([" a", "hello", END], " a\ufffdhello", False, False),
        ([b"\xe2", b"\x80", b"\xa8", "hello", END], "hello", True, True),
        ([*DAY, "hello", END], "hello", True, False),
        ([" a", END], f" a{END}", False, False),
        ([" a", "hello"], "", True, False),
    ],
)
def test_what_a_server_may_leave_out(kind, liked, text, is_chat, is_right):
    assert (measure(kind, liked, text, is_chat=is_chat) == 0) == is_right


@KINDS
def test_only_a_tokenizer_that_drops_the_first_space_lets_a_server_drop_it(kind):
    assert (measure(kind, [" hello", END], "hello") == 0) == (kind == "pieces")
    assert (measure(kind, [" ", " ", "hello", END], " hello") == 0) == (kind == "pieces")


def test_byte_fallback_shows_a_cut_run_as_broken_throughout():
    liked = [" a", *DAY, DAY[0]]
    assert measure("pieces", liked, build("pieces")[0].decode(find_ids("pieces", liked))) == 0


@KINDS
def test_an_early_end_is_shown_as_one(kind):
    (tokenizer, spelling), end, liked = build(kind), find_ids(kind, [END]), find_ids(kind, DAY[:1])
    scores = np.where(np.arange(tokenizer.get_vocab_size()) == liked, 0, -10.0)
    steps, _ = Splitter(ShownText(b"a", spelling, is_chat=False), spelling, end, end).split(
        lambda _: scores, [], 9, 0.1
    )
    assert [step.ends for step in steps] == [False, True]


@KINDS
def test_a_text_must_fit_its_tokens(kind):
    assert measure(kind, [" a", "hello", " a"], " ahello a", most=2) == math.inf


@KINDS
def test_after_a_wide_gap_the_rest_is_still_read_fairly(kind):
    spelling, (a, hello, *day) = build(kind)[1], find_ids(kind, [" a", " hello", *DAY[:2]])

    def score(tokens):
        scores = np.full(build(kind)[0].get_vocab_size(), -10.0)
        scores[[hello, *day][len(tokens)]], scores[a] = 0, -0.3
        return scores

    steps, _ = Splitter(ShownText(b" a", spelling, is_chat=False), spelling, [], find_ids(kind, [END])).split(
        score, [a], 3, 0.1
    )
    assert [step.gap for step in steps] == [0.3, 0, 0]
