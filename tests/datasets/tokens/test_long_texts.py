"""Only a part of a long text is encoded, and its tokens are those that the whole text would give."""

import json
import random

import pytest
import tokenizers

from orchestrator.common.errors import DataError
from orchestrator.datasets.tokens.long_texts import MOST_CHARACTERS
from orchestrator.datasets.tokens.tokenizer import encode_text
from orchestrator.datasets.tokens.tokenizer_files import load_vocabulary
from orchestrator.tensors.from_specs import Opener

from reading import read_batches

DRAW = random.Random(0)
PROSE = " ".join("".join(DRAW.choices("abcdé", k=DRAW.randint(1, 9))) for _ in range(8000))


def load(folder, side):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.train_from_iterator([PROSE], tokenizers.trainers.BpeTrainer(vocab_size=200, show_progress=False))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"truncation_side": side}))
    return tokenizer, load_vocabulary(str(folder), Opener())


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "texts",
    [[PROSE], [" " * 9000 + PROSE + " " * 9000], ["ab", PROSE], [PROSE, PROSE[:9000]], [PROSE[:9000], PROSE]],
    ids=["plain", "blanks", "pair", "longer first", "longer second"],
)
def test_the_tokens_are_those_of_the_whole_text(tmp_path, side, texts):
    whole, vocabulary = load(tmp_path, side)
    whole.enable_truncation(33, direction=side)
    tokens, wanted = encode_text(vocabulary, texts, 33, adds_special=True), whole.encode(*texts)
    assert (tokens.ids, tokens.type_ids, tokens.is_cut) == (wanted.ids, wanted.type_ids, True)
    if len(texts) == 1:
        assert texts[0][tokens.kept].strip() == texts[0][wanted.offsets[0][0] : wanted.offsets[-1][1]]


def test_a_text_past_the_limit_is_refused_unless_it_is_cut(tmp_path):
    _, vocabulary = load(tmp_path, "right")
    text = PROSE * (MOST_CHARACTERS // len(PROSE) + 1)
    assert len(encode_text(vocabulary, [text], 8, adds_special=True).ids) == 8
    with pytest.raises(DataError, match="at most 5,000,000 are encoded"):
        encode_text(vocabulary, [text], None, adds_special=True)


def test_a_corpus_in_which_no_token_starts_is_refused(tmp_path):
    load(tmp_path, "right")
    (tmp_path / "text.txt").write_text("ab ab" + "z" * 300_000)
    with pytest.raises(DataError, match="no token starts in 200,000 characters"):
        read_batches(format="corpus", file=tmp_path / "text.txt", tokenizer=str(tmp_path))
