"""The `conll` format has a word and its tag on each line, and an empty line after each sentence."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from orchestrator.common.errors import DataError
from orchestrator.datasets.base import Dataset, find_other_axis
from orchestrator.datasets.batches import UNLABELLED, DataBatch, Samples
from orchestrator.datasets.table import Classes, Encoding
from orchestrator.datasets.text.conll_files import ConllFile, Word
from orchestrator.datasets.tokens.long_texts import require_within_limit
from orchestrator.datasets.tokens.tokenizer import TOKENIZER, build_token_batch, choose_padding, pad_rows
from orchestrator.datasets.tokens.tokenizer_files import load_vocabulary
from orchestrator.datasets.tokens.vocabulary import Vocabulary
from orchestrator.specs.fields import Count
from orchestrator.specs.paths import CheckpointPath, FilePath
from orchestrator.tensors.from_specs import Opener

_UNKNOWN_WORDS = ("[UNK]", "<unk>")


class ConllDataset(Dataset):
    format: Literal["conll"]
    file: FilePath = Field(description="A word and its tag on each line; sentences end at an empty one.")
    tokenizer: CheckpointPath = Field(description=TOKENIZER)
    classes: Classes = Field(min_length=1, description="The tags, in the order of the model's scores.")
    word_column: Count | None = Field(None, description="The words' column, from 1.")
    tag_column: Count | None = Field(None, description="The tags' column, from 1.")
    comments: bool | None = Field(None, description="Whether `#` starts a comment, where a line could be a word.")
    encoding: Encoding = "utf-8"

    always_holds = ("labels",)
    leaves_padding_out = True

    @model_validator(mode="after")
    def _require_two_columns(self) -> Self:
        if self.word_column and self.word_column == self.tag_column:
            raise ValueError("`word_column` and `tag_column` are the same")
        return self

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        path, vocabulary = opener.fetch(self.file), load_vocabulary(self.tokenizer, opener)
        padding = choose_padding(vocabulary)._replace(on_left=False)
        file = ConllFile(path, self.encoding, self.classes, self.word_column, self.tag_column, self.comments)
        # This first pass also finds a bad line before any model runs.
        total = sum(map(len, self._cut_into_batches(file.read_sentences())))
        if not total:
            raise DataError(f"{path} holds no sentences")
        classes = dict(enumerate(self.classes))
        for sentences in self._cut_into_batches(file.read_sentences()):
            encodings = [_encode(sentence, vocabulary, path) for sentence in sentences]
            texts = [" ".join(word.text for word in sentence) for sentence in sentences]
            samples = Samples(
                len(texts),
                len(texts),
                total,
                names=texts,
                details=[{"text": text} for text in texts],
                labels=pad_rows(list(map(_tag_tokens, sentences, encodings)), UNLABELLED),
                classes=classes,
                unlabelled=UNLABELLED,
                labels_are_optional=True,
            )
            yield build_token_batch(encodings, samples, padding)

    def state_token_axis(self, output: str, shape: tuple[int, ...], class_axis: int) -> int | None:
        axis = find_other_axis(shape, class_axis)
        return axis if axis and shape[class_axis % 3] == len(self.classes) else None


def _encode(sentence: list[Word], vocabulary: Vocabulary, path: Path) -> Any:
    """Keep a token for each word, since an invisible one that the tokenizer drops would take its tag along."""
    tokenizer, words = vocabulary.tokenizer, [vocabulary.word_prefix + word.text for word in sentence]
    require_within_limit(" ".join(words))
    encoding = tokenizer.encode(words, is_pretokenized=True)
    if not (dropped := set(range(len(words))) - set(encoding.word_ids)):
        return encoding
    unknown = next((token for token in _UNKNOWN_WORDS if tokenizer.token_to_id(token) is not None), None)
    if unknown is None:
        word = sentence[min(dropped)]
        raise DataError(f"{path}:{word.line}: the tokenizer has no token for {word.text!r}")
    return tokenizer.encode([unknown if i in dropped else word for i, word in enumerate(words)], is_pretokenized=True)


def _tag_tokens(sentence: list[Word], encoding: Any) -> list[int]:
    pairs = itertools.pairwise([None, *encoding.word_ids])
    return [UNLABELLED if word in (None, before) else sentence[word].tag for before, word in pairs]
