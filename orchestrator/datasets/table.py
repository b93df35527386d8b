"""Formats that take their samples and labels from a table derive from `TableDataset`."""

import codecs
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from orchestrator.common.accents import compose
from orchestrator.common.dtypes import Array, LabelKind
from orchestrator.common.errors import DataError
from orchestrator.datasets.base import Dataset
from orchestrator.datasets.batches import Samples
from orchestrator.datasets.table_files import TableRow, read_table_rows
from orchestrator.specs.paths import FilePath
from orchestrator.specs.tensor_specs import Text
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.labels import LabelColumn


def _require_each_once(classes: list[str]) -> list[str]:
    if len(set(map(compose, classes))) < len(classes):
        raise ValueError("`classes` names a class twice")
    return classes


def _parse_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}") from None
    return codecs.lookup(encoding).name


Classes = Annotated[list[Text], AfterValidator(_require_each_once)]
Encoding = Annotated[str, AfterValidator(_parse_encoding)]
QUOTED = "Whether quotes enclose cells, where a TSV file doesn't show it."
TABLE_FILE = "CSV, TSV, JSON Lines or Parquet, with a header."


class TableDataset(Dataset):
    file: FilePath = Field(description=TABLE_FILE)
    label: Text | None = Field(None, description="The label's column.")
    classes: Classes | None = Field(None, description="The labels' names, in index order.")
    encoding: Encoding = "utf-8"
    quoted: bool | None = Field(None, description=QUOTED)

    # The cells of these columns follow a row's others, and are None if the table lacks the column.
    optional_columns: ClassVar[tuple[str, ...]] = ()
    label_kind: ClassVar[LabelKind | None] = None  # None leaves that to the checks.

    @model_validator(mode="after")
    def _require_label_for_classes(self) -> Self:
        if self.classes and not self.label:
            raise ValueError("`classes` needs `label`")
        return self

    def states(self) -> set[str]:
        return set() if self.label is None else {"labels"}

    def _is_labelled(self, opener: Opener) -> bool:
        return self.label is not None or opener.has_own_labels

    def _check_cells(self, where: str, cells: list[Any], path: Path) -> None:
        """Refuse a row whose cells, other than its label, can't be used."""

    def _read_rows(
        self, path: Path, columns: Sequence[str], opener: Opener, is_kept: Array | None = None
    ) -> Iterator[tuple[list[TableRow], Samples]]:
        """Yield each batch's rows, with its samples. Their cells are as the file has them, and leave the label out."""
        width = len(columns) + len(self.optional_columns)
        column, total = LabelColumn(self.classes, self.label_kind or opener.label_kind), 0

        def check_rows() -> Iterator[tuple[str, object]]:
            nonlocal total
            for where, cells in (row for batch in self._read_table(path, columns, is_kept) for row in batch):
                total += 1
                self._check_cells(where, cells[:width], path)
                if self.label:
                    yield where, cells[-1]

        # A first pass finds a bad row before any model time is spent, and gives progress its total.
        column.settle_kind(check_rows())
        if not total:
            raise DataError(f"{path} holds no samples")
        classes = dict(enumerate(self.classes or ()))
        for batch in self._read_table(path, columns, is_kept):
            labels = column.parse_labels([cells[-1] for _, cells in batch]) if self.label else None
            rows = [(where, cells[:width]) for where, cells in batch]
            yield rows, Samples(len(rows), len(rows), total, labels=labels, classes=classes)

    def _read_table(self, path: Path, columns: Sequence[str], is_kept: Array | None = None) -> Iterator[list[TableRow]]:
        """`is_kept` has a flag for each row, and stands in for `limit`."""
        wanted = [*columns, *self.optional_columns, *([self.label] if self.label else [])]
        rows = read_table_rows(path, wanted, self.encoding, self.optional_columns, self.quoted)
        return self._cut_into_batches(rows) if is_kept is None else self._cut_rows(itertools.compress(rows, is_kept))
