"""Define the whole list of what something read, by which it can be reused."""

from typing import Literal

from pydantic import Field

from orchestrator.records.base import Record

# Of a path there may count its content, the names in it, where it links to, its time, the modules that it offers to
# imports, and what is installed as it or in it.
Aspect = Literal["content", "names", "link", "time", "modules", "library", "site"]


class Inventory(Record):
    facts: dict[Aspect, dict[str, str]] = Field(default_factory=dict, description="By aspect and absolute path.")
    sought_modules: list[str] = Field(default_factory=list, description="Imports looked for these in users' folders.")
    variables: list[str] = Field(default_factory=list, description="Only their names.")
    reads_any_variable: bool = False
    blind_spot: str | None = Field(None, description="Why it may have read more. Nothing else is listed then.")
