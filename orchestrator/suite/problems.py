"""Show the mistakes in a suite, each with its place and its line, and the warnings about it."""

import os
from dataclasses import dataclass
from pathlib import Path

from orchestrator.common.errors import UsageError
from orchestrator.common.masking import mask
from orchestrator.common.notices import Notice
from orchestrator.common.wording import plural, to_printable

_SHOWN = 500
_EXCERPT = 100


@dataclass(frozen=True, order=True)
class Problem:
    file: Path
    line: int  # The line and the column count from 0.
    column: int
    message: str
    source: str = ""

    def __str__(self) -> str:
        heading = f"{format_path(self.file)}:{self.line + 1}:{self.column + 1}: {self.message}"
        if not self.source.strip():
            return heading
        source = mask(self.source)  # Cutting first would leave a part of a secret.
        column = len(os.path.commonprefix([source, mask(self.source[: self.column])]))  # noqa: RUF071 (not of paths)
        parts = source[max(column - _EXCERPT, 0) : column], source[column:][:_EXCERPT]
        before, rest = (to_printable(part).replace("\t", " ") for part in parts)
        return f"{heading}\n    {before}{rest}\n    {' ' * len(before)}^"


@dataclass
class SuiteNotice:
    notice: Notice
    is_allowed: bool = True  # `allow_warnings` names its code.

    def __str__(self) -> str:
        return str(self.notice)


def format_path(path: Path) -> str:
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative


class SuiteError(UsageError):
    def __init__(self, problems: set[Problem]) -> None:
        self.problems = sorted(problems)
        lines = [str(problem) for problem in self.problems[:_SHOWN]]
        hidden = f" (the first {_SHOWN} are shown)" if len(problems) > _SHOWN else ""
        super().__init__("\n".join([f"the suite has {plural(len(problems), 'mistake')}{hidden}", *lines]))
