"""Count which class is taken for which."""

import math
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from orchestrator.checks.numerics.numbering import Pairs
from orchestrator.common.dtypes import Array
from orchestrator.common.wording import to_one_line
from orchestrator.records.explanations import Confusion

_SHOWN = 16
_MOST_PAIRS = 100_000  # Past this, the classes are a vocabulary, of which a matrix shows nothing.
_LEAST_KAPPA, _FEWEST_TO_TELL = 0.2, 20
_FEW = 64  # For fewer values, numpy takes longer to start than Python takes to finish.


class ConfusionCounts:
    def __init__(self) -> None:
        self._sides: tuple[Pairs, Pairs] = Counter(), Counter()

    def add(self, labels: Array, answers: Array, reference_answers: Array | None) -> None:
        if self._has_room():
            self._sides[0].update(_list_pairs(labels, answers))
            if reference_answers is not None:
                self._sides[1].update(_list_pairs(labels, reference_answers))

    @property
    def pairs(self) -> Pairs:
        """These are both sides' together."""
        return self._sides[0] + self._sides[1]

    def _has_room(self) -> bool:
        return len(self._sides[0]) + len(self._sides[1]) <= _MOST_PAIRS

    def reference_guesses(self) -> bool:
        """Tell whether the reference's answers fit the labels hardly better than they would in any other order."""
        labels, answers, right = Counter[int](), Counter[int](), 0
        for (label, answer), count in self._sides[1].items():
            labels[label] += count
            answers[answer] += count
            right += count * (label == answer)
        if len(labels) < 2 or not self._has_room() or (len(answers) > 1 and labels.total() < _FEWEST_TO_TELL):
            return False
        by_chance = sum(count * answers[label] for label, count in labels.items()) / labels.total()
        # Among many classes, a small share of right answers is far more than luck.
        return right - by_chance < min(_LEAST_KAPPA * (labels.total() - by_chance), 1 + 4 * math.sqrt(by_chance))

    def build_matrix(self, name_of: Callable[[int], str], *, has_labels: bool) -> Confusion | None:
        """Tabulate the most confused classes, with all others as one. Ids of one name are one class."""
        if not self._has_room():
            return None
        ids = sorted({each for pairs in self._sides for pair in pairs for each in pair})
        name_by_id = {each: name_of(each) for each in ids}
        confused = dict.fromkeys(name_by_id.values(), 0)
        for pair, count in self._sides[0].items():
            if len(both := {name_by_id[each] for each in pair}) == 2:
                confused |= {name: confused[name] + count for name in both}
        if len(confused) < 2:
            return None
        room = _SHOWN if len(confused) <= _SHOWN else _SHOWN - 1
        chosen = sorted(confused, key=lambda name: -confused[name])[:room]
        names, merged = [name for name in confused if name in chosen], len(confused) - len(chosen)
        places = {each: names.index(name) for each, name in name_by_id.items() if name in chosen}
        names = [to_one_line(name, 60) for name in names] + (["others"] if merged else [])
        tables = np.zeros((2, len(names), len(names)), np.int64)
        for table, pairs in zip(tables, self._sides, strict=True):
            for (label, answer), count in pairs.items():
                if label in places or name_by_id[label] != name_by_id[answer]:
                    table[places.get(label, -1), places.get(answer, -1)] += count
        theirs = tables[1].tolist() if self._sides[1] else None
        return Confusion(
            classes=names, counts=tables[0].tolist(), reference_counts=theirs, merged=merged, has_labels=has_labels
        )


def _list_pairs(labels: Array, answers: Array) -> Iterable[tuple[int, int]] | dict[tuple[int, int], int]:
    """Return each pair of label and answer, or their counts."""
    labels, answers = labels.ravel(), answers.ravel()
    if labels.size > _FEW and min(labels.min(), answers.min()) >= 0:
        width = int(max(labels.max(), answers.max())) + 1
        if width**2 <= 16 * labels.size:  # As in a mask, where a table of all pairs is the quickest way.
            counts = np.bincount(labels * width + answers)
            return {divmod(cell, width): int(counts[cell]) for cell in np.flatnonzero(counts).tolist()}
    return zip(labels.tolist(), answers.tolist(), strict=True)
