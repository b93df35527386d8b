"""Render once what many cases have in common, as those of a matrix do."""

from collections.abc import Callable
from typing import Any

from orchestrator.records.results import CaseResult

_MOST_KEPT = 256


class SharedMarkup:
    """It calls macros for the first of the cases that agree in some fields. The macros must read no other field."""

    def __init__(self, macros: list[Callable[[CaseResult], str]], fields: list[str]) -> None:
        """Take the fields by name. `stated.model` stands for one key of a mapping."""
        self._macros, self._known = macros, dict[bytes, list[str]]()
        self._include: dict[str, Any] = {}
        for field, _, key in (each.partition(".") for each in fields):
            self._include[field] = {*self._include.get(field, ()), key} if key else True

    def render(self, case: CaseResult) -> list[str]:
        key = case.__pydantic_serializer__.to_json(case, include=self._include, exclude_none=True)
        if (markup := self._known.get(key)) is None:
            if len(self._known) == _MOST_KEPT:
                self._known.clear()
            markup = self._known[key] = [macro(case) for macro in self._macros]
        return markup
