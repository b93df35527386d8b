"""Print the end of a run. The failures come last, where the eye is."""

import shlex
from pathlib import Path

from orchestrator.cli.terminal import indent, say, warn
from orchestrator.common.wording import format_beside, listing, plural, to_one_line
from orchestrator.records.results import EXIT_FAILED, EXIT_PASSED, CaseResult, Results, describe_checks, select_failed
from orchestrator.reports import phrases
from orchestrator.session.folder.out_folder import HTML

COLOURS = {
    "passed": "green",
    "failed": "red",
    "xpassed": "red",
    "error": "yellow",
    "not_run": "yellow",
    "skipped": "dim",
    "xfailed": "dim",
}
_SHOWN, _LONGEST_BRIEF = 20, 160


def print_summary(run: Results, folder: Path) -> None:
    if len(run.cases) <= _SHOWN:
        say()
        for case in run.cases:
            _print_figures(case)
    warnings = run.warnings + [
        f"{to_one_line(case.id)}: {each}" for case in run.cases if case.status != "xfailed" for each in case.warnings
    ]
    warn(*warnings[:_SHOWN])
    if len(warnings) > _SHOWN:
        say(f"…and {plural(len(warnings) - _SHOWN, 'more warning')}")
    colour = {EXIT_PASSED: "green", EXIT_FAILED: "red"}.get(run.exit_code, "yellow")
    say(
        "\n",
        (phrases.name_verdict(run), colour),
        f": {phrases.format_tally(run)} in {run.seconds:.1f} s. Report: {folder / HTML}",
    )
    for note in phrases.list_caveats(run):
        say(note)
    if run.baseline:
        _print_changes(run)
    failures = [case for case in phrases.list_failures(run) if not _was_only_cut_short(case, run)]
    for case in failures[:_SHOWN]:
        _print_failure(run, case, folder)
    if rest := failures[_SHOWN:]:
        say(f"\n…and {len(rest):,} more, in brief:")
        say(indent("\n".join(line for case in rest for line in _abridge(case))))
        say("\nTo rerun them all:\n  ", shlex.join([*run.command, "--failed", str(folder)]))


def _abridge(case: CaseResult) -> list[str]:
    lines = describe_checks(select_failed(case.checks))
    lines = lines or [f"{phrases.name_status(case)}: {case.message}"]
    return [f"{to_one_line(case.id)}: {to_one_line(line, _LONGEST_BRIEF)}" for line in lines]


def _was_only_cut_short(case: CaseResult, run: Results) -> bool:
    return case.status == "not_run" and (case.reason == "interrupted" or run.failed_fast)


def _print_figures(case: CaseResult) -> None:
    lines = phrases.describe_figures(case)
    if case.status == "skipped":
        lines.append(f"skipped: {to_one_line(case.message)}")
    if lines:
        say((to_one_line(case.id), "bold"), "\n", (indent("\n".join(lines)), "dim"))


def _print_changes(run: Results) -> None:
    parts = [f"{change}: {listing(ids, 5)}" for change, ids in phrases.group_changes(run).items()]
    say(f"Against the baseline, {'; '.join(parts) or 'no status changed'}")
    moves = [(case.id, move) for case in run.cases for move in case.moved]
    for case_id, move in moves[:_SHOWN]:
        before, after = format_beside(move.before, move.after), format_beside(move.after, move.before)
        say((f"  {to_one_line(case_id)}: {move.figure} {before} → {after}", "dim"))
    if len(moves) > _SHOWN:
        say((f"  …and {plural(len(moves) - _SHOWN, 'more figure')}", "dim"))


def _print_failure(run: Results, case: CaseResult, folder: Path) -> None:
    change = phrases.describe_change(case)
    say(
        "\n",
        (phrases.name_status(case).replace(case.status, case.status.upper(), 1), COLOURS[case.status]),
        " ",
        (to_one_line(case.id, 300), "bold"),
        change and f" ({change})",
    )
    say(indent(phrases.explain_red(case)))
    for line in phrases.quote_log_end(case):
        say((f"  {line}", "dim"))
    for purpose, command in phrases.list_next_steps(run, case, folder).items():
        say((f"  {purpose}: ", "dim"), command)
