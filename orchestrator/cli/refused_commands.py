"""Retire the last green reports after a command line that was refused.

Typer's own parser stops at the first mistake, which may stand before `--out`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.session.folder.stale_reports import retire_merged_reports, retire_reports


def retire_reports_of(args: list[str], commands: Mapping[str, Any]) -> None:
    name = next((word for word in args if word in commands), None)
    if name not in ("run", "report"):
        return
    words = list(args)
    words.remove(name)
    positional, out = _parse_roughly(words, commands[name])
    if name == "report" and out:
        retire_merged_reports([Path(word) for word in positional], out)
    elif name == "run":
        existing = [word for word in positional if Path(word).exists()]  # The others may be a wrong flag's values.
        retire_reports(existing[-1] if existing else next(iter(positional), None), out)


def _parse_roughly(args: list[str], command: Any) -> tuple[list[str], Path | None]:
    """Return the words that no known flag takes, and `--out`."""
    takes_value = {flag for each in command.params if not getattr(each, "is_flag", True) for flag in each.opts}
    words, positional, out = iter(args), [], None
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in takes_value and not equals:
            value = next(words, "")
        if flag == "--out" and value:
            out = Path(value)
        elif not word.startswith("-"):
            positional.append(word)
    return positional, out
