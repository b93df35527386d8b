"""The `python` format takes its batches from a user's generator."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import Field

from orchestrator import user_code
from orchestrator.common.dtypes import count_items
from orchestrator.common.errors import DataError, describe
from orchestrator.common.wording import suggest
from orchestrator.datasets.base import Dataset, Item
from orchestrator.datasets.batches import DataBatch
from orchestrator.specs.paths import Code
from orchestrator.tensors.files.tensor_files import to_source, to_source_by_sample
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.labels import read_labels
from orchestrator.tensors.plain.signature import copy_value
from orchestrator.tensors.plain.uneven import is_uneven
from orchestrator.tensors.sources import Source

_KEYS = ("inputs", "expected", "labels")
_END = object()


class PythonDataset(Dataset):
    format: Literal["python"]
    source: Code = Field(description="A function that yields `{inputs, expected, labels}` batches.")

    may_hold = ("expected", "labels")

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        return self.model_copy(update={"limit": None})._join_items(self._read_items(), opener)

    def _read_items(self) -> Iterator[Item]:
        remaining = self.limit
        for entry in self._call_source():
            if not (isinstance(entry, Mapping) and isinstance(entry.get("inputs"), Mapping)):
                raise DataError(f"{self.source} must yield dicts whose `inputs` is a dict of arrays")
            for key in entry.keys() - _KEYS:
                raise DataError(f"{self.source} yielded the unknown key {key!r}; {suggest(str(key), _KEYS)}")
            expected, labels = entry.get("expected"), entry.get("labels")
            labels = [labels] if isinstance(labels, Mapping) else labels  # A lone sample needs no list.
            if not (expected is None or isinstance(expected, Mapping)):
                expected = {"output": expected}
            size = _count_samples(next(iter(entry["inputs"].values()), ()))
            keep = remaining if remaining is not None and remaining < size else None
            yield Item(
                self._to_sources(entry["inputs"], keep),
                None if expected is None else self._to_sources(expected, keep),
                None if labels is None else read_labels(self._to_sources({"labels": labels}, keep)["labels"]),
            )
            if remaining is not None and (remaining := remaining - size) <= 0:
                return

    def _call_source(self) -> Iterator[Any]:
        function, scope = user_code.load_object(self.source), user_code.get_scope(self.source)
        try:
            with scope:
                entries = iter(function())
            while True:
                with scope:  # The model's code has run in the meantime.
                    entry = next(entries, _END)
                if entry is _END:
                    return
                yield entry
        except Exception as error:
            raise DataError(f"{self.source} raised {describe(error)}") from error

    def _to_sources(self, values: Mapping[str, Any], keep: int | None) -> dict[str, Source]:
        """Copy the values, since a generator may refill one buffer."""
        sources = {}
        for name, whole in values.items():
            value = whole[:keep] if keep and _count_samples(whole) > keep else whole
            convert = to_source_by_sample if is_uneven(value) else to_source
            sources[name] = convert(copy_value(value), f"{name!r} from {self.source}")
        return sources


def _count_samples(value: Any) -> int:
    return 1 if (count := count_items(value)) is None else count
