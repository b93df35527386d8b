"""Read the sentences of a file in any of the layouts that go by the name CoNLL."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.common.accents import compose
from orchestrator.common.errors import DataError
from orchestrator.common.wording import plural, shorten
from orchestrator.datasets.text.conll_columns import BETWEEN_WORDS, ConllColumn, find_tag_column, find_word_column
from orchestrator.tensors.files.text_files import read_encoded_lines
from orchestrator.tensors.labels import LabelColumn

_SURVEYED_SENTENCES = 1000
_KEY_AND_VALUE = re.compile(r"#[ \t]+\S.*[ \t]=([ \t]|$)")
_DOCUMENT = re.compile(r"(^|[ \t])-DOCSTART-([ \t]|$)")
_Block = list[tuple[int, str]]  # The lines between two empty ones, with their numbers.


class Word(NamedTuple):
    line: int
    text: str
    tag: int


class ConllFile:
    """Its first sentences settle the layout, and every line must then fit that."""

    def __init__(
        self,
        path: Path,
        encoding: str,
        classes: Sequence[str],
        word_column: int | None,
        tag_column: int | None,
        comments: bool | None,
    ) -> None:
        self._path, self._encoding, self._comments = path, encoding, comments
        self._classes, self._tags = set(map(compose, classes)), LabelColumn(classes, "class")
        columns = self._survey()
        for key, number in {"word_column": word_column, "tag_column": tag_column}.items():
            if number and number > self._width:
                raise DataError(f"{path}: `{key}` is {number}, and its lines have {self._width} columns")
        self._is_numbered = columns[0].counts_the_words and 1 not in (word_column, tag_column)
        free = [each for each in columns[self._is_numbered :] if each.index + 1 not in (word_column, tag_column)]
        free = [each for each in free if not each.is_empty] or columns[-1:]
        tags = columns[tag_column - 1] if tag_column else find_tag_column(free, path)
        words = columns[word_column - 1] if word_column else find_word_column([x for x in free if x is not tags], path)
        self._word_index, self._tag_index, self._tags_are_numbers = words.index, tags.index, tags.holds_numbers

    def _read_blocks(self) -> Iterator[_Block]:
        lines = enumerate((line.rstrip("\r\n\x1a") for line in read_encoded_lines(self._path, self._encoding)), 1)
        groups = itertools.groupby(lines, lambda each: bool(each[1].strip(" \t")) and not _DOCUMENT.search(each[1]))
        return (list(group) for is_filled, group in groups if is_filled)

    def _survey(self) -> list[ConllColumn]:
        """Settle how many columns there are, and return them. Only lines that can't be comments have a say."""
        blocks = list(itertools.islice(self._read_blocks(), _SURVEYED_SENTENCES))
        sure = [[line for _, line in block if not line.startswith("#")] for block in blocks]
        sizes = (sorted({len(cells) for cells in _split_both_ways(line)}, reverse=True) for x in sure for line in x)
        widths = Counter(size for each in sizes for size in each if size > 1)
        if not widths:
            advice = "a line needs a word and its tag, with a space or a tab between them"
            raise DataError(f"{self._path} holds no sentences; {advice}")
        [(self._width, _)] = widths.most_common(1)
        has_all_tabs = [line.count("\t") + 1 >= self._width for lines in sure for line in lines]
        self._is_in_tabs = 2 * sum(has_all_tabs) > len(has_all_tabs)
        fitting = [[cells for cells in map(self._split, lines) if len(cells) == self._width] for lines in sure]
        words = [[cells for cells in rows if not BETWEEN_WORDS.fullmatch(cells[0])] for rows in fitting]
        is_numbered = any(words) and ConllColumn(0, words, set()).counts_the_words
        return [ConllColumn(i, words if is_numbered else fitting, self._classes) for i in range(self._width)]

    def _split(self, line: str) -> list[str]:
        """Split at tabs alone where that fits, since a word may then hold spaces."""
        at_tabs, at_any_space = _split_both_ways(line)
        if self._is_in_tabs and 1 < len(at_tabs) < self._width:  # A word with a space would hide the missing cell.
            return at_tabs
        return at_tabs if len(at_tabs) == self._width else at_any_space

    def read_sentences(self) -> Iterator[list[Word]]:
        for block in self._read_blocks():
            sentence: list[Word] = []
            for number, line in block:
                cells = self._split(line)
                try:
                    if self._holds_a_word(line, cells, is_first=not sentence):
                        sentence.append(self._parse_word(number, cells))
                except DataError as error:
                    raise DataError(f"{self._path}:{number}: {shorten(line.strip(), 60)!r}: {error}") from None
            if sentence:
                yield sentence

    def _holds_a_word(self, line: str, cells: list[str], *, is_first: bool) -> bool:
        if self._is_numbered:
            return not (line.startswith("#") or BETWEEN_WORDS.fullmatch(cells[0]))
        return not (line.startswith("#") and is_first and self._is_comment(line, cells))

    def _is_comment(self, line: str, cells: list[str]) -> bool:
        """Tell a comment above a sentence from a first word that is `#` or a hashtag."""
        fits, is_hashtag = len(cells) == self._width, cells[0] != "#"
        tag = compose(cells[self._tag_index if fits else -1])
        is_a_word = fits and (tag in self._classes or (self._tags_are_numbers and tag.isdecimal()))
        if self._comments is not None:
            return self._comments and not (is_hashtag and is_a_word)
        if _KEY_AND_VALUE.match(line) or (len(cells) > self._width and not is_hashtag):
            return True
        if is_a_word and (is_hashtag or not tag.isdecimal()):
            return False
        if is_a_word or (tag[1:].isalnum() if len(cells) == 1 else self._looks_like_a_tag(tag)):
            raise DataError("it could be a comment or a word; say `comments: true` or `comments: false`")
        return True

    def _looks_like_a_tag(self, cell: str) -> bool:
        if cell.isalpha():
            return any(name.isalpha() and name.isupper() == cell.isupper() for name in self._classes)
        return bool(re.match(r"[A-Za-z][-_]", cell))

    def _parse_word(self, number: int, cells: list[str]) -> Word:
        if len(cells) != self._width:
            raise DataError(f"it has {plural(len(cells), 'column')}, and other lines have {self._width}")
        if not (word := cells[self._word_index]):
            raise DataError("the word is missing")
        cell = cells[self._tag_index]
        tag = self._tags.parse_class(cell)
        is_stray_number = cell.isdecimal() and not (self._tags_are_numbers or cell in self._classes)
        if is_stray_number or not 0 <= tag < len(self._classes):
            raise DataError(f"{cell} is not one of the {len(self._classes)} `classes`")
        return Word(number, word, tag)


def _split_both_ways(line: str) -> tuple[list[str], list[str]]:
    return [cell.strip(" ") or cell for cell in line.split("\t")], re.split("[ \t]+", line.strip(" \t"))
