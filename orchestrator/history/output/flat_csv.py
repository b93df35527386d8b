"""Render the rows of `load_history` as CSV. There may be millions, so Arrow writes them, a part at a time."""

import io
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.csv

from orchestrator.common.wording import to_spreadsheet_text
from orchestrator.history.store.tables import Tables

_ROWS_AT_ONCE = 50_000


def render(tables: Tables) -> Iterator[str]:
    yield "\ufeff"  # Without it, Excel doesn't read UTF-8.
    for first in range(0, max(len(tables.figures), 1), _ROWS_AT_ONCE):
        frame = tables.flatten(slice(first, first + _ROWS_AT_ONCE)).astype({"started": "category"})
        columns = {"value": pa.array(frame["value"].to_numpy())}
        for name in frame.columns.drop("value"):
            used = frame[name].cat.remove_unused_categories().cat
            texts = pa.array([to_spreadsheet_text(str(each)) for each in used.categories], pa.string())
            columns[name] = texts.take(pa.array(used.codes.to_numpy(), mask=used.codes.to_numpy() < 0))
        text = io.BytesIO()
        options = pyarrow.csv.WriteOptions(include_header=first == 0)
        pyarrow.csv.write_csv(pa.table({name: columns[name] for name in frame.columns}), text, options)
        yield text.getvalue().decode()
