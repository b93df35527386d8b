"""Score the F1 of entities: one is right if its start, its end and its type are."""

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orchestrator.checks.gating.scoring import Extremes, Numbers
from orchestrator.checks.metrics.base import ShareMetric
from orchestrator.checks.metrics.classes.class_metric import ClassMetric
from orchestrator.checks.numerics.chunks import squeeze_shape
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape

_TAG = re.compile(r"(?P<place>[BIMESLU])(?:[-_](?P<kind>.+))?|O", re.IGNORECASE)
_FEWEST_WHOLE = 0.2  # With a smaller share, a few stray tags would leave most entities unjudged.


class Tag(NamedTuple):
    kind: str | None  # None outside any entity.
    starts: bool = False
    ends: bool = False


class Entity(NamedTuple):
    start: int
    end: int
    kind: str
    is_whole: bool  # Its tags mark both its start and its end.


class EntityF1(ShareMetric, ClassMetric[Numbers]):
    """Where labels mark both ends of an entity, only whole ones count, as in seqeval's strict mode.

    Any sample may be the first to show that scheme, so the statistics are a share for each reading: conlleval's first.
    """

    answers_in_words = True
    undefined_when = "there is no entity in any label or answer"
    _labels_start = _labels_end = False
    _labelled = _labelled_whole = 0  # Entities.

    @property
    def _is_strict(self) -> bool:
        return self._labels_start and self._labels_end

    def is_one_sample(self, output: Any, labels: Any) -> bool:
        if labels is None:  # Ids, or scores, for one sentence.
            return isinstance(output, np.ndarray) and output.ndim == 1 + (output.dtype.kind == "f")
        return isinstance(labels, np.ndarray) and labels.ndim == 1

    def compute_statistics(self, answer: Array, label: Array) -> Numbers:
        said, tags = self._read_tags(answer), self._read_tags(label)
        self._labels_start |= any(tag.starts for tag in tags)
        self._labels_end |= any(tag.ends for tag in tags)
        sides = _find_entities(said), _find_entities(tags)
        whole = [[each for each in side if each.is_whole] for side in sides]
        self._labelled += len(sides[1])
        self._labelled_whole += len(whole[1])
        return *_count_shared(*sides), *_count_shared(*whole)

    def finish(self) -> None:
        super().finish()
        if self._is_strict and self._labelled_whole < _FEWEST_WHOLE * self._labelled:
            raise DataError(
                f"the labels mix two schemes: some tags mark an entity's end, but only {self._labelled_whole:,} of "
                f"{self._labelled:,} entities have both ends marked; tag them all in one scheme"
            )

    def compute_values(self, totals: Array) -> Array:
        return super().compute_values(totals[2:] if self._is_strict else totals[:2])

    def score_sample(self, sample: Numbers) -> float:
        return super().score_sample(sample[2:] if self._is_strict else sample[:2])

    def find_extremes(self, samples: Sequence[Numbers], counts: Array) -> Extremes[Numbers]:
        worst, best = super().find_extremes([each[2:] if self._is_strict else each[:2] for each in samples], counts)
        return Extremes(worst * 2, best * 2)

    def _read_tags(self, ids: Array) -> list[Tag]:
        if len(squeeze_shape(ids.shape)) > 1:
            raise DataError(f"a sample needs one row of tags, not {format_shape(ids.shape)}")
        tags = []
        for each in ids.reshape(-1).tolist():
            if (name := self.names.get(each)) is None:
                raise DataError(f"the tag {each} has no name; list the tags in `classes`, or leave it out by `ignore`")
            tags.append(_parse(name))
        return tags

    def _list_counted(self, ids: Array) -> list[tuple[int, int, str]]:
        return [each[:3] for each in _find_entities(self._read_tags(ids)) if each.is_whole or not self._is_strict]

    def describe(self, answer: Array) -> str:
        """Name each entity by the words that it spans, counted from 1."""
        entities = self._list_counted(answer)
        spans = ((kind, f"{start + 1}" + f"–{end}" * (end > start + 1)) for start, end, kind in entities)
        return ", ".join(f"{kind} at {span}" for kind, span in spans) or "no entity"

    def name_in_matrix(self, index: int) -> str:
        """Name a tag by its type alone: whether an entity starts with B or with I differs between schemes."""
        kind = _parse(self.names[index]).kind
        return "O" if kind is None else kind or "entity"

    def describe_in(self, name: str | None, answer: Array) -> str:
        if len(words := (name or "").split(" ")) != answer.size or not name:
            return self.describe(answer)
        spelt = (f"{' '.join(words[start:end])} ({kind})" for start, end, kind in self._list_counted(answer))
        return ", ".join(spelt) or "no entity"


def _find_entities(tags: list[Tag]) -> list[Entity]:
    entities: list[Entity] = []
    before = Tag(None)
    for i, tag in enumerate(tags):
        if tag.kind is not None:
            goes_on = tag.kind == before.kind and not (tag.starts or before.ends)
            start = entities.pop().start if goes_on else i
            entities.append(Entity(start, i + 1, tag.kind, tags[start].starts and tag.ends))
        before = tag
    return entities


def _count_shared(found: list[Entity], wanted: list[Entity]) -> Numbers:
    return 2 * len({each[:3] for each in found} & {each[:3] for each in wanted}), len(found) + len(wanted)


@functools.cache
def _parse(name: str) -> Tag:
    if not (match := _TAG.fullmatch(name)):
        raise DataError(f"{name!r} is not a tag such as O, B-PER or I-PER")
    if not match["place"]:
        return Tag(None)
    place = match["place"].upper()
    return Tag(match["kind"] or "", starts=place in "BSU", ends=place in "ESLU")
