"""Score conlleval's F1: an entity is right if its start, its end and its type are."""

import functools
import re
from typing import Any, NamedTuple

import numpy as np

from orchestrator.checks.gating.scoring import Numbers
from orchestrator.checks.metrics.base import ShareMetric
from orchestrator.checks.metrics.classes.class_metric import ClassMetric
from orchestrator.checks.numerics.chunks import squeeze_shape
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape

_TAG = re.compile(r"(?P<place>[BIESLU])(?:[-_](?P<kind>.+))?|O", re.IGNORECASE)


class Tag(NamedTuple):
    kind: str | None  # None outside any entity.
    starts: bool = False
    ends: bool = False


class Entity(NamedTuple):
    start: int
    end: int
    kind: str


class EntityF1(ShareMetric, ClassMetric[Numbers]):
    answers_in_words = True
    undefined_when = "there is no entity in any label or answer"

    def is_one_sample(self, output: Any, labels: Any) -> bool:
        if labels is None:  # Ids, or scores, for one sentence.
            return isinstance(output, np.ndarray) and output.ndim == 1 + (output.dtype.kind == "f")
        return isinstance(labels, np.ndarray) and labels.ndim == 1

    def compute_statistics(self, answer: Array, label: Array) -> Numbers:
        found, wanted = set(self._find_entities(answer)), set(self._find_entities(label))
        return 2 * len(found & wanted), len(found) + len(wanted)

    def _find_entities(self, ids: Array) -> list[Entity]:
        if len(squeeze_shape(ids.shape)) > 1:
            raise DataError(f"a sample needs one row of tags, not {format_shape(ids.shape)}")
        entities: list[Entity] = []
        before = Tag(None)
        for i, each in enumerate(ids.reshape(-1).tolist()):
            if (name := self.names.get(each)) is None:
                raise DataError(f"the tag {each} has no name; list the tags in `classes`, or leave it out by `ignore`")
            tag = _parse(name)
            if tag.kind is not None:
                goes_on = tag.kind == before.kind and not (tag.starts or before.ends)
                entities.append(Entity(entities.pop().start if goes_on else i, i + 1, tag.kind))
            before = tag
        return entities

    def describe(self, answer: Array) -> str:
        """Name each entity by the words that it spans, counted from 1."""
        entities = self._find_entities(answer)
        spans = ((kind, f"{start + 1}" + f"–{end}" * (end > start + 1)) for start, end, kind in entities)
        return ", ".join(f"{kind} at {span}" for kind, span in spans) or "no entity"

    def name_in_matrix(self, index: int) -> str:
        """Name a tag by its type alone: whether an entity starts with B or with I differs between schemes."""
        kind = _parse(self.names[index]).kind
        return "O" if kind is None else kind or "entity"

    def describe_in(self, name: str | None, answer: Array) -> str:
        if len(words := (name or "").split(" ")) != answer.size or not name:
            return self.describe(answer)
        spelt = (f"{' '.join(words[start:end])} ({kind})" for start, end, kind in self._find_entities(answer))
        return ", ".join(spelt) or "no entity"


@functools.cache
def _parse(name: str) -> Tag:
    if not (match := _TAG.fullmatch(name)):
        raise DataError(f"{name!r} is not a tag such as O, B-PER or I-PER")
    if not match["place"]:
        return Tag(None)
    place = match["place"].upper()
    return Tag(match["kind"] or "", starts=place in "BSU", ends=place in "ESLU")
