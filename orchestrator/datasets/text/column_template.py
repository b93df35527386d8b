"""A `template` makes one text of a row's cells, whose columns it names in braces."""

import functools
import string
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator

from orchestrator.specs.tensor_specs import Text


class ColumnTemplate:
    def __init__(self, text: str) -> None:
        advice = "write a column as {name}, and a brace itself as {{ or }}"
        try:
            fields = list(string.Formatter().parse(text))
        except ValueError:
            raise ValueError(f"a brace is unmatched; {advice}") from None
        if any(name == "" or layout or conversion for _, name, layout, conversion in fields):
            raise ValueError(f"a pair of braces holds something other than a column; {advice}")
        self._parts = [(before, name) for before, name, *_ in fields]
        self.columns = list(dict.fromkeys(name for _, name in self._parts if name))
        if not self.columns:
            raise ValueError(f"it names no column, so every sample would be the same; {advice}")

    def fill(self, cells: Sequence[str]) -> str:
        by_column = dict(zip(self.columns, cells, strict=True))
        return "".join(before + (by_column[name] if name else "") for before, name in self._parts)


parse_template = functools.lru_cache(maxsize=8)(ColumnTemplate)


def _require_valid(text: str) -> str:
    parse_template(text)
    return text


Template = Annotated[Text, AfterValidator(_require_valid)]
