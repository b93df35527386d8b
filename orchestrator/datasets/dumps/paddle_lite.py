"""The `paddle` format has a sample a line, `1 3 1:5 6 7;…`, and a row of expected numbers a line."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from orchestrator.common.errors import DataError
from orchestrator.common.wording import listing, plural, shorten
from orchestrator.datasets.base import Dataset, Item
from orchestrator.datasets.batches import DataBatch
from orchestrator.specs.paths import FilePath
from orchestrator.tensors.files.number_table import read_table
from orchestrator.tensors.files.text_files import read_numbered_lines
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.sources import Source, Stored


class PaddleDataset(Dataset):
    format: Literal["paddle"]
    file: FilePath = Field(description="A sample a line: `shape:values` for each input in order, joined by `;`.")
    expected: FilePath | None = Field(None, description="A row of numbers for each sample.")

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        path = opener.fetch(self.file)
        count = sum(1 for _ in read_numbered_lines(path))
        table = None if self.expected is None else read_table(opener.fetch(self.expected)).values
        if table is not None and len(table) != count:
            rows, samples = plural(len(table), "row"), plural(count, "sample")
            raise DataError(f"{self.expected} has {rows}, and {path} has {samples}")

        def read_items() -> Iterator[Item]:
            for i, (number, line) in enumerate(read_numbered_lines(path)):
                item = Item(_parse_line(line, f"{path}:{number}", opener))
                if table is not None:
                    row = Stored(label=str(self.expected), array=table[i : i + 1], typed=False, flexible=True)
                    item.expected = {Path(str(self.expected)).stem: row}
                yield item

        return self._join_items(read_items(), opener, count)


def _parse_line(line: str, label: str, opener: Opener) -> dict[str, Source]:
    fields = line.rstrip("; ").split(";")
    declared = opener.signature
    names = [f"input_{i}" for i in range(len(fields))] if declared is None else [info.name for info in declared]
    if len(fields) != len(names):
        raise DataError(f"{label} has {plural(len(fields), 'tensor')}, and the model takes {listing(names)}")
    sources: dict[str, Source] = {}
    for name, text in zip(names, fields, strict=True):
        try:
            sizes, values = text.split(":")
            shape = tuple(map(int, sizes.split()))
            numbers = [int(word) if word.lstrip("-").isdecimal() else float(word) for word in values.split()]
        except ValueError:
            raise DataError(f"{label}: {shorten(text, 40)!r} is not `shape:values`, such as `1 3:5 6 7`") from None
        sources[name] = Stored(label=label, array=np.array(numbers, object), shape=shape, typed=False)
    return sources
