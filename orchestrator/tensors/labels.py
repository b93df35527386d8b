"""Read labels: class ids, numbers, text, or an item of any size for each sample."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.accents import compose
from orchestrator.common.dtypes import LabelKind, Labels, PerSample
from orchestrator.common.errors import DataError
from orchestrator.common.wording import suggest
from orchestrator.tensors.files.text_files import parse_class_index
from orchestrator.tensors.plain.signature import TensorInfo
from orchestrator.tensors.sources import Source

_DTYPES: dict[LabelKind, dtypes.DType] = {"class": np.dtype("int64"), "number": np.dtype(float), "text": dtypes.TEXT}


def infer_label_info(source: Source, count: int | None = None) -> TensorInfo:
    """Say how to read labels: numbers that come without a dtype are class ids if all of them can be."""
    natural = source.natural_dtype
    are_ids = natural is None or natural.kind in "biu" or source.holds_whole_numbers()
    return TensorInfo(dtype=_DTYPES["class"] if are_ids else natural, shape=None if count is None else (count,))


def read_labels(source: Source) -> Labels:
    return as_labels(source.read(infer_label_info(source)), source)


def as_labels(value: Any, source: Source) -> Labels:
    if isinstance(value, dict):  # A map is the label of a lone sample.
        return PerSample([value])
    if isinstance(value, list):
        return PerSample(value)
    if value is None:
        raise DataError(f"{source.label}: the labels are missing")
    return np.asarray(value)


class LabelColumn:
    """This reads the cells of a table's column as labels of the kind that the checks need."""

    def __init__(self, classes: Sequence[str] | None, kind: LabelKind | None) -> None:
        self._classes, self._kind = list(map(compose, classes or ())), "class" if classes else kind
        self._exact = {name: i for i, name in enumerate(self._classes)}
        self._alike: dict[str, list[int]] = defaultdict(list)
        for i, name in enumerate(self._classes):
            self._alike[name.casefold()].append(i)
        self._has_numbers_as_names = any(name.isdecimal() for name in self._classes)

    def settle_kind(self, cells: Iterable[tuple[str, object]]) -> None:
        """Check each cell, given with its place. If no check states the kind, take the first that fits all."""
        fitting: list[LabelKind] = [self._kind] if self._kind else ["class", "number", "text"]
        for where, cell in cells:
            if cell is None or (self._kind != "text" and not str(cell).strip()):
                raise DataError(f"{where}: the label is missing")
            for kind in list(fitting):
                try:
                    self._parse_label(cell, kind)
                    break
                except DataError as error:
                    fitting.remove(kind)
                    if not fitting:
                        raise DataError(f"{where}: {error}") from None
        self._kind = fitting[0]

    def parse_labels(self, cells: Sequence[object]) -> Labels:
        assert self._kind is not None
        labels = [self._parse_label(cell, self._kind) for cell in cells]
        if any(isinstance(label, list) for label in labels):
            return PerSample(np.array(label, dtypes.TEXT) for label in labels)
        return np.array(labels, _DTYPES[self._kind])

    def _parse_label(self, cell: object, kind: LabelKind) -> Any:
        if kind == "text":
            if isinstance(cell, dict):
                raise DataError("the label is a map, and not a text or a list of texts")
            if isinstance(cell, list) and not all(map(_is_text_or_number, cell)):
                raise DataError("the label's list holds a null, a list or a map, and not only texts")
            return [str(each) for each in cell] if isinstance(cell, list) else str(cell)
        return self.parse_class(cell) if kind == "class" else parse_number(cell)

    def parse_class(self, cell: object) -> int:
        label, classes = compose(str(cell).strip()), self._classes
        if label in self._exact:
            return self._exact[label]
        if len(alike := self._alike.get(label.casefold(), [])) == 1:
            return alike[0]
        if isinstance(cell, bool):
            return int(cell)
        index = parse_class_index(label)
        if index is not None and not self._has_numbers_as_names:
            return index
        advice = suggest(label, classes) if classes else "list the names in `classes`"
        raise DataError(f"the label {label!r} is not a class; {advice}")


def _is_text_or_number(item: object) -> bool:
    return isinstance(item, str | int) or (isinstance(item, float) and not np.isnan(item))


def parse_number(cell: object, subject: str = "the label") -> float:
    text = str(int(cell) if isinstance(cell, bool) else cell).strip()
    whole, comma, fraction = text.partition(",")
    if comma and len(fraction) == 3 and whole.lstrip("-+") != "0":
        raise DataError(f"the comma in {subject} {text!r} could mark decimals or thousands; write it with a point")
    with contextlib.suppress(ValueError):
        if np.isfinite(value := float(text.replace(",", ".", 1))):
            return value
    raise DataError(f"{subject} {text!r} is not a finite number")
