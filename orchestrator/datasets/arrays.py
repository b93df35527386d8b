"""The `arrays` format cuts tensors along their first axis."""

import functools
from collections.abc import Iterator
from typing import Literal

from orchestrator.common.dtypes import Value
from orchestrator.common.errors import DataError
from orchestrator.common.wording import plural
from orchestrator.datasets.base import Dataset
from orchestrator.datasets.batches import DataBatch, InputForm, Samples
from orchestrator.specs.tensor_specs import Tensor, Tensors
from orchestrator.tensors.from_specs import Opener, find_layouts, find_untyped
from orchestrator.tensors.labels import as_labels, infer_label_info
from orchestrator.tensors.plain.signature import UNKNOWN, TensorInfo
from orchestrator.tensors.sources import Raw, Source, Unread


class ArraysDataset(Dataset):
    format: Literal["arrays"]
    inputs: Tensors
    expected: Tensors | None = None
    labels: Tensor | None = None

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        inputs = opener.open_inputs(self.inputs)
        form = InputForm(adaptable=find_untyped(inputs), layouts=find_layouts(inputs))
        scalars = {name: source for name, source in inputs.items() if source.is_scalar(opener.get_info(name))}
        constants = opener.read_inputs(scalars) if len(scalars) < len(inputs) else {}  # Such as a sample rate.
        inputs = {name: source for name, source in inputs.items() if name not in constants}
        likes = {name: opener.get_info(name).replace_length(None) for name in inputs}
        if not inputs:
            return
        first = next(iter(inputs))
        count = inputs[first].count_rows(likes[first])
        for name, source in inputs.items():
            _require_length(source, likes[name], count)
        total = self._cap(count)
        expected = None if self.expected is None else opener.open_tensors(self.expected, "expected")
        labels = None if self.labels is None else opener.open_tensor(self.labels, "labels", "labels")
        labels_like = UNKNOWN if labels is None else infer_label_info(labels, count)
        if labels is not None:
            _require_length(labels, labels_like, count, total)
        for start in range(0, total, self.batch):
            rows = slice(start, min(start + self.batch, total))
            readers = {
                name: Unread(each, functools.partial(_read_rows, each, count, total, rows))
                for name, each in (expected or {}).items()
            }
            values = {name: source.read(likes[name], rows) for name, source in inputs.items()}
            own_labels = None if labels is None else as_labels(labels.read(labels_like, rows), labels)
            samples = Samples(rows.stop - start, rows.stop - start, total, labels=own_labels)
            yield DataBatch(values | constants, samples, form, readers or None)


def _require_length(source: Source, like: TensorInfo, count: int, total: int | None = None) -> None:
    """Refuse another length. With a `limit`, what was recorded has only the `total` that is used."""
    if (length := source.count_rows(like)) not in (count, total):
        raise DataError(f"{source.label} has {plural(length, 'sample')}, and the first input has {count:,}")


def _read_rows(source: Source, count: int, total: int, rows: slice, like: TensorInfo = UNKNOWN) -> Value:
    whole = like.replace_length(None if isinstance(source, Raw) else count)
    _require_length(source, whole, count, total)
    return source.read(whole, rows)
