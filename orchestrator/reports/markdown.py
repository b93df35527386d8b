"""Render `summary.md`, short enough for a comment on a pull request."""

import html
import re
from collections.abc import Iterator

from orchestrator.common.wording import listing, plural, to_one_line
from orchestrator.records.results import EXIT_PASSED, Results
from orchestrator.reports import phrases

_FAILURES_SHOWN = 15
_MARKUP = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])")
_AUTOLINK = re.compile(r"@|://|www\.|(?<=:)(?=\w+:)")


def _escape(text: str, limit: int = 300) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", html.escape(to_one_line(text, limit), quote=False))
    return _AUTOLINK.sub(lambda match: f"{match[0][:1]}\u200b{match[0][1:]}", escaped)  # No mention, link or emoji.


def render(run: Results) -> Iterator[str]:
    mark = "✅" if run.exit_code == EXIT_PASSED else "❌"
    yield f"### {mark} {_escape(run.suite)}: {phrases.name_verdict(run).lower()}\n\n"
    caveats = _escape(" ".join(phrases.list_caveats(run)), 1500)
    yield f"{phrases.format_tally(run)} in {run.seconds:.1f} s. {caveats}".rstrip() + "\n"
    for warning in run.warnings[:_FAILURES_SHOWN]:
        yield f"\nWarning: {_escape(warning, 600)}\n"
    if run.baseline:
        lines = [f"- {change}: {_escape(listing(ids, 8), 600)}\n" for change, ids in phrases.group_changes(run).items()]
        yield "\nAgainst the baseline:\n\n" + "".join(lines) if lines else "\nNo status changed against the baseline.\n"
    failures = phrases.list_failures(run)
    if failures:
        yield "\n| case | status | why |\n| --- | --- | --- |\n"
        for case in failures[:_FAILURES_SHOWN]:
            status = ", ".join(filter(None, (phrases.name_status(case), phrases.describe_change(case))))
            yield f"| {_escape(case.id, 150)} | {status} | {_escape(case.message)} |\n"
        if len(failures) > _FAILURES_SHOWN:
            yield f"\n…and {len(failures) - _FAILURES_SHOWN:,} more, in `summary.html`.\n"
        command = html.escape(to_one_line(phrases.format_rerun(run, failures[0]), 2000), quote=False)
        yield f"\nTo rerun the first:\n\n<pre>{command}</pre>\n"
    if warned := sum(bool(case.warnings) for case in run.cases):
        yield f"\n{plural(warned, 'case')} with warnings: see `summary.html`.\n"
