"""The `conll` format has a word and its tag on each line, and an empty line after each sentence."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field

from orchestrator.common.errors import DataError
from orchestrator.common.wording import plural, shorten
from orchestrator.datasets.base import Dataset, find_other_axis
from orchestrator.datasets.batches import DataBatch, Samples
from orchestrator.datasets.table import Classes
from orchestrator.datasets.text.tokenizer import build_token_batch, load_tokenizer, pad_rows, take_over_padding
from orchestrator.specs.paths import FilePath
from orchestrator.tensors.files.text_files import read_lines
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.labels import LabelColumn

_UNLABELLED = -100
_UNKNOWN_WORDS = ("[UNK]", "<unk>")


class Word(NamedTuple):
    line: int
    text: str
    tag: int


class ConllDataset(Dataset):
    format: Literal["conll"]
    file: FilePath = Field(description="A word first and its tag last on each line; sentences end at an empty one.")
    tokenizer: FilePath = Field(description="A `tokenizer.json` or a WordPiece `vocab.txt`.")
    classes: Classes = Field(min_length=1, description="The tags, in the order of the model's scores.")

    always_holds = ("labels",)
    leaves_padding_out = True

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        path, tokenizer = opener.fetch(self.file), load_tokenizer(opener.fetch(self.tokenizer))
        padding = take_over_padding(tokenizer)._replace(on_left=False)
        if hasattr(steps := getattr(tokenizer, "pre_tokenizer", None), "add_prefix_space"):
            setattr(steps, "add_prefix_space", True)  # noqa: B010 (words come without the space that GPT-2's need)
        # This first pass also finds a bad line before any model runs.
        total = sum(map(len, self._cut_into_batches(self._read_sentences(path))))
        if not total:
            raise DataError(f"{path} holds no sentences")
        classes = dict(enumerate(self.classes))
        for sentences in self._cut_into_batches(self._read_sentences(path)):
            encodings = [_encode(sentence, tokenizer, path) for sentence in sentences]
            texts = [" ".join(word.text for word in sentence) for sentence in sentences]
            samples = Samples(
                len(texts),
                len(texts),
                total,
                names=texts,
                details=[{"text": text} for text in texts],
                labels=pad_rows(list(map(_tag_tokens, sentences, encodings)), _UNLABELLED),
                classes=classes,
                unlabelled=_UNLABELLED,
                labels_are_optional=True,
            )
            yield build_token_batch(encodings, samples, padding)

    def state_token_axis(self, output: str, shape: tuple[int, ...], class_axis: int) -> int | None:
        axis = find_other_axis(shape, class_axis)
        return axis if axis and shape[class_axis % 3] == len(self.classes) else None

    def _read_sentences(self, path: Path) -> Iterator[list[Word]]:
        tags, width = LabelColumn(self.classes, "class"), None
        lines = ((number, line.strip(" \t\r\n\x1a")) for number, line in enumerate(read_lines(path), 1))
        for has_words, group in itertools.groupby(lines, lambda each: bool(each[1]) and "-DOCSTART-" not in each[1]):
            sentence: list[Word] = []
            for number, line in group if has_words else ():
                cells = re.split("[ \t]+", line)
                try:
                    tag = self._read_tag(cells, width, tags)
                except DataError as error:
                    if line.startswith("#") and not sentence:  # A comment, since it can't be a word.
                        continue
                    raise DataError(f"{path}:{number}: {shorten(line, 60)!r}: {error}") from None
                width = len(cells)
                sentence.append(Word(number, cells[0], tag))
            if sentence:
                yield sentence

    def _read_tag(self, cells: list[str], width: int | None, tags: LabelColumn) -> int:
        if len(cells) < 2:
            raise DataError("a line needs a word and its tag, with a space or a tab between them")
        if width not in (None, len(cells)):
            raise DataError(f"it has {plural(len(cells), 'column')}, and the lines before it have {width}")
        tag = tags.parse_class(cells[-1])
        if not 0 <= tag < len(self.classes) or (cells[0].startswith("#") and cells[-2] == "="):
            raise DataError(f"{cells[-1]} is not one of the {len(self.classes)} `classes`")
        return tag


def _encode(sentence: list[Word], tokenizer: Any, path: Path) -> Any:
    """Keep a token for each word, since an invisible one that the tokenizer drops would take its tag along."""
    words = [word.text for word in sentence]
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
    return [_UNLABELLED if word in (None, before) else sentence[word].tag for before, word in pairs]
