"""Tell what each column of a CoNLL file holds, from the cells of its first sentences."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from orchestrator.common.accents import compose
from orchestrator.common.errors import DataError

# CoNLL-U numbers a contraction 1-2 above its words, and a word that was left unsaid 8.1.
BETWEEN_WORDS = re.compile(r"[0-9]+[-.][0-9]+")


class ConllColumn:
    """This holds one column's cells, by sentence."""

    def __init__(self, index: int, sentences: Sequence[Sequence[list[str]]], classes: set[str]) -> None:
        self.index = index
        self._sentences = [[compose(cells[index]) for cells in sentence] for sentence in sentences]
        self._cells = list(itertools.chain.from_iterable(self._sentences))
        self.class_share = sum(cell in classes for cell in self._cells) / len(self._cells)
        self.has_several_classes = len(classes.intersection(self._cells)) > 1

    @property
    def is_empty(self) -> bool:
        return not any(self._cells)

    @property
    def holds_numbers(self) -> bool:
        return 2 * sum(cell.isdecimal() for cell in self._cells) > len(self._cells)

    @property
    def counts_the_words(self) -> bool:
        """Tell whether it counts from 0 or 1 in each sentence, or on through the file. Published files have slips."""
        steps, last = 0, None
        for sentence in self._sentences:
            for i, cell in enumerate(sentence):
                number = int(cell) if cell.isdecimal() and len(cell) < 12 else None
                steps += number is not None and (number - 1 == last or (i == 0 and number <= 1))
                last = number
        return 2 * steps > len(self._cells)

    @property
    def could_be_ids(self) -> bool:
        """Tell whether it has no letters, has digits in most cells, or names a sentence in each of its lines."""
        longer = [sentence for sentence in self._sentences if len(sentence) > 1]
        is_repeated = bool(longer) and all(len(set(sentence)) == 1 for sentence in longer)
        has_digits = 2 * sum(any(map(str.isdecimal, cell)) for cell in self._cells) > len(self._cells)
        return is_repeated or has_digits or not any(character.isalpha() for cell in self._cells for character in cell)

    @property
    def is_in_capitals(self) -> bool:
        return "".join(self._cells).isupper()

    @property
    def has_small_letters(self) -> bool:
        return any(map(str.islower, "".join(self._cells)))


def find_tag_column(columns: list[ConllColumn], path: Path) -> ConllColumn:
    """Find the one that holds the classes. A few other cells don't rule a column out: they are mistakes in it."""
    holders = [each for each in columns if each.class_share > 0.5]
    if any(each.class_share == 1 and each.has_several_classes for each in holders):
        # Another task's tags share only O with these.
        holders = [each for each in holders if each.class_share == 1 or each.has_several_classes]
    elif holders and not any(each.has_several_classes for each in holders):
        # One class throughout is what a spare column of tags holds.
        holders = [each for each in columns if each.class_share]
    if len(holders) > 1:
        numbers = " and ".join(str(each.index + 1) for each in holders)
        raise DataError(f"{path}: columns {numbers} hold `classes`; say which has the tags with `tag_column`")
    return max(reversed(columns), key=lambda each: each.class_share)


def find_word_column(columns: list[ConllColumn], path: Path) -> ConllColumn:
    """Find the first that doesn't count the words."""
    others = [each for each in columns if not each.counts_the_words]
    if not others:
        raise DataError(f"{path}: beside its tags, it has no column of words; state `word_column` and `tag_column`")
    first, *later = others
    could_be_tags = first.is_in_capitals and any(each.has_small_letters for each in later)
    if could_be_tags or (later and first.could_be_ids):
        what = f"column {first.index + 1} could hold {'ids' if first.could_be_ids else 'tags'} or words"
        raise DataError(f"{path}: {what}; say which has the words with `word_column`")
    return first
