"""What the formats have in common that take their samples and labels from a table."""

import codecs
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from orchestrator.common.dtypes import Labels
from orchestrator.common.errors import DataError
from orchestrator.datasets.base import Dataset
from orchestrator.datasets.table_files import Record, read_records
from orchestrator.specs.paths import FilePath
from orchestrator.specs.tensor_specs import Text
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.labels import LabelColumn


def _each_once(classes: list[str]) -> list[str]:
    if len(set(classes)) < len(classes):
        raise ValueError("`classes` names a class twice")
    return classes


Classes = Annotated[list[Text], AfterValidator(_each_once)]


class Rows(NamedTuple):
    """One batch of a table."""

    cells: list[list[str]]
    labels: Labels | None
    total: int


class TableDataset(Dataset):
    file: FilePath = Field(description="CSV, TSV, JSON Lines or Parquet, with a header.")
    label: Text | None = Field(None, description="The label's column.")
    classes: Classes | None = Field(None, description="The labels' names, in index order.")
    encoding: str = "utf-8"

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {encoding!r}") from None
        return codecs.lookup(encoding).name

    @model_validator(mode="after")
    def _classes_have_labels(self) -> Self:
        if self.classes and not self.label:
            raise ValueError("`classes` needs `label`")
        return self

    def may_provide(self) -> set[str]:
        return self._given(labels=self.label)

    def _check_cells(self, where: str, cells: list[Any], path: Path) -> None:
        """Those of one row, other than its label."""

    def _rows(self, path: Path, columns: Sequence[str], opener: Opener) -> Iterator[Rows]:
        column, total = LabelColumn(self.classes, opener.label_kind), 0

        def checked_labels() -> Iterator[tuple[str, object]]:
            nonlocal total
            for where, cells in (record for batch in self._records(path, columns) for record in batch):
                total += 1
                self._check_cells(where, cells[: len(columns)], path)
                if self.label:
                    yield where, cells[-1]

        # A first pass finds a bad row before any model time is spent, and gives progress its total.
        column.settle_kind(checked_labels())
        if not total:
            raise DataError(f"{path} holds no samples")
        for batch in self._records(path, columns):
            labels = column.labels([cells[-1] for _, cells in batch]) if self.label else None
            yield Rows([[str(cell) for cell in cells[: len(columns)]] for _, cells in batch], labels, total)

    def _records(self, path: Path, columns: Sequence[str]) -> Iterator[list[Record]]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        return self._batched(read_records(path, [*columns, *([self.label] if self.label else [])], encoding))
