import math

import numpy as np
import pytest
import tokenizers
from scipy.special import rel_entr, softmax

from orchestrator import compare
from orchestrator.common.errors import DataError
from orchestrator.datasets.text import corpus
from orchestrator.tensors.from_specs import Opener

from project import ROOT

TEXT = (ROOT / "suites/llm/text.txt").read_text() + " née 東京 🙂\n\n\n" * 300 + "1" * 2500 + "  end "


def trained(kind):
    tokenizer = getattr(tokenizers, kind)()
    tokenizer.train_from_iterator([TEXT], vocab_size=600, show_progress=False)
    return tokenizer


def windows_of(project, content, **keys):
    dataset = corpus.CorpusDataset(
        format="corpus", file=str(project.write("book.txt", content)), tokenizer="tokenizer.json", **keys
    )
    return list(dataset.batches(Opener()))


@pytest.mark.parametrize("kind", ["ByteLevelBPETokenizer", "SentencePieceBPETokenizer", "BertWordPieceTokenizer"])
@pytest.mark.parametrize("piece", [700, 3001])
def test_a_text_read_in_pieces_has_the_tokens_of_the_whole(project, monkeypatch, kind, piece):
    monkeypatch.setattr(corpus, "_PIECE", piece)
    (tokenizer := trained(kind)).save("tokenizer.json")
    batches = windows_of(project, ("\ufeff" + TEXT.replace("\n", "\r\n")).encode(), window=50, batch=3)
    ids = np.concatenate([each.inputs["input_ids"][each.inputs["attention_mask"] == 1] for each in batches])
    assert ids.tolist() == tokenizer.encode(TEXT, add_special_tokens=False).ids
    assert batches[0].samples.labels[1].tolist() == [*ids[51:100], -100]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named(project, encoding):
    trained("ByteLevelBPETokenizer").save("tokenizer.json")
    with pytest.raises(DataError, match="save it as UTF-8"):
        windows_of(project, ("née" if encoding == "cp1252" else "a text").encode(encoding))


@pytest.mark.parametrize("rows", [1, 99, 100, 101, 1500])
def test_the_figures_of_kl(monkeypatch, rows):
    monkeypatch.setattr("orchestrator.checks.comparators.rows.kl._HIGHEST_KEPT", 20)
    actual, expected = np.random.default_rng(rows).normal(size=(2, rows, 5))
    kl = np.sort(rel_entr(softmax(expected, 1), softmax(actual, 1)).sum(axis=1))
    for gate, figure in (("max", kl[-1]), ("max_mean", kl.mean()), ("max_p99", kl[math.ceil(99 * rows / 100) - 1])):
        assert compare(actual, expected, mode="kl", allow_warnings="zeros-pass", **{gate: figure * 1.000001})
        assert not compare(actual, expected, mode="kl", allow_warnings="zeros-pass", **{gate: figure * 0.999999})


def test_one_text_proves_nothing_however_long():
    logits = np.random.default_rng(0).normal(size=(1, 400, 5))
    check = compare(logits + 1e-3 * logits[:, ::-1], logits, mode="kl", max_mean=0.1, confidence=0.9)
    assert (check.passed, "1 sample can't decide" in check.message) == (False, True)
