"""Make each side's `Ranking` of a sample: of a corpus, of a group's rows, or of the scores in one row."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from orchestrator.checks.departures import count_common
from orchestrator.checks.metrics.classes.auc import as_one_score
from orchestrator.checks.metrics.joining import Joined, Joiner
from orchestrator.checks.metrics.samples import Parts, as_tensor
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape, shorten
from orchestrator.datasets.batches import PAIR_MARK, Samples
from orchestrator.datasets.retrieval.collection import Collection

DOCUMENTS, SCORES = "documents", "scores"
Grades = dict[int, float]  # Those of the relevant candidates, by their numbers.


class Candidates(NamedTuple):
    size: int
    describe: Callable[[int], str]
    corpus: Collection | None = None  # Its ids settle a tie.


class Ranking(NamedTuple):
    """It holds the best candidates, from the best down."""

    numbers: Array
    scores: Array
    among: Candidates


def choose_joiner(batch: Samples) -> Joiner:
    return _Searches(batch) if batch.search else _Groups() if batch.members else _Lists()


class _Searches(Joiner):
    def __init__(self, batch: Samples) -> None:
        assert batch.search is not None
        corpus = batch.search.corpus
        self._among = Candidates(len(corpus), lambda number: "{0}: {2}".format(*corpus[number]), corpus)

    def join(self, part: Joined, batch: Samples, row: int) -> Joined | None:
        if (sample := part.sample) is None:
            return part
        grades = None if sample.label is None else {int(number): grade for number, grade in sample.label.tolist()}
        return part._replace(sample=Parts(self._read(sample.output), self._read(sample.reference), grades))

    def _read(self, found: Any) -> Ranking | None:
        if found is None:
            return None
        if not (isinstance(found, dict) and found.keys() == {DOCUMENTS, SCORES}):
            raise DataError(
                f"a search is judged by {DOCUMENTS!r} and {SCORES!r} together; see `output` and `unchecked`"
            )
        numbers, scores = dtypes.convert(found[DOCUMENTS], np.dtype(np.int64)), _read_numbers(found[SCORES])
        fits = numbers.ndim == 1 and numbers.shape == scores.shape and len(set(numbers.tolist())) == len(numbers) > 0
        if not (fits and numbers.min() >= 0 and numbers.max() < self._among.size):
            raise DataError(f"{DOCUMENTS!r} must hold a different document of the corpus for each of {SCORES!r}")
        order = np.argsort(-scores, kind="stable")
        return Ranking(numbers[order], scores[order], self._among)


class _Groups(Joiner):
    def __init__(self) -> None:
        self._open: dict[str, list[tuple[str, Parts]]] = defaultdict(list)

    def join(self, part: Joined, batch: Samples, row: int) -> Joined | None:
        assert batch.members is not None
        member = batch.members[row]
        if part.sample is not None:
            output, reference, label, _ = part.sample
            own, theirs = (None if each is None else _read_one_score(each) for each in (output, reference))
            grade = None if label is None else _read_numbers(label, "the label").reshape(-1).tolist()
            self._open[member.group].append((part.name or "", Parts(own, theirs, grade)))
        if not member.is_last:
            return None
        if not (rows := self._open.pop(member.group, None)):
            return Joined(None, None)
        names, parts = zip(*rows, strict=True)
        query, texts = _split_off_query(names)
        sample = Parts(*(None if column[0] is None else np.array(column) for column in zip(*parts, strict=True)))
        return Joined(_rank_all(sample, texts.__getitem__), f"{member.group}: {query}" if query else member.group)


def _split_off_query(names: Sequence[str]) -> tuple[str, list[str]]:
    """The query is what all rows start with: the first text of a pair, or else some whole words."""
    shared = names[0][: count_common(min(names), max(names))]
    query, mark, _ = shared.rpartition(PAIR_MARK if PAIR_MARK in shared else " ")
    return query, [name.removeprefix(query + mark) for name in names]


class _Lists(Joiner):
    """A row has a score for each candidate. Its label is a grade for each, or the number of the right one."""

    def join(self, part: Joined, batch: Samples, row: int) -> Joined | None:
        if (sample := part.sample) is None:
            return part
        label, count = sample.label, _read_numbers(sample.output).size
        if count < 2:
            raise DataError("it has one score, so there is nothing to rank; `group` names the column that joins rows")
        if label is not None and (label := _read_numbers(label, "the label")).size == 1:
            if label.item() not in range(count):
                raise DataError(f"its label is {label.item():g}, and it has scores only for 0 to {count - 1}")
            label = np.arange(count) == label.item()
        texts = (batch.details[row].get("choices") if batch.details else None) or ()
        describe = texts.__getitem__ if len(texts) == count else "candidate {}".format
        return part._replace(sample=_rank_all(sample._replace(label=label), describe))


def _rank_all(sample: Parts, describe: Callable[[int], str]) -> Parts | None:
    """Return None if no candidate is relevant, since then no order is better than another."""
    columns = [None if each is None else np.squeeze(_read_numbers(each)) for each in sample[:3]]
    shapes = {each.shape for each in columns if each is not None}
    if len(shapes) > 1 or len(next(iter(shapes))) > 1:
        given = " and ".join(map(format_shape, shapes))
        raise DataError(f"a ranking needs one score and one grade for each candidate, and got {shorten(given, 60)}")
    *sides, label = (None if each is None else each.reshape(-1) for each in columns)
    among, grades = Candidates(len(np.asarray(sides[0])), describe), None
    if label is not None and not (grades := {i: grade for i, grade in enumerate(label.tolist()) if grade > 0}):
        return None
    own, theirs = (
        None if x is None else Ranking(order := np.argsort(-x, kind="stable"), x[order], among) for x in sides
    )
    return Parts(own, theirs, grades)


def _read_one_score(output: Any) -> float:
    """Of two scores, the second stands for relevant."""
    scores = _read_numbers(output).reshape(-1)
    if len(scores) not in (1, 2):
        given = format_shape(output.shape)
        raise DataError(f"a row of a `group` needs one score, or two, and has {given}; `region` can pick one")
    return float((as_one_score(scores) if len(scores) == 2 else scores).item())


def _read_numbers(value: Any, subject: str = "the output") -> Array:
    if (tensor := as_tensor(value, subject)).dtype == dtypes.TEXT:
        raise DataError(f"{subject} is text, and a ranking needs numbers")
    return tensor.astype(np.float64)
