"""The words that every summary uses for a run and its cases."""

import re
import shlex

from orchestrator import results
from orchestrator.results import RED, CaseResult, Results
from orchestrator.wording import listing, number, plural, printable, shorten

_WORDS = {
    results.EXIT_PASSED: "Passed",
    results.EXIT_FAILED: "Failed",
    results.EXIT_UNJUDGED: "Not judged",
    results.EXIT_NOTHING_RAN: "Nothing ran",
    results.EXIT_INTERRUPTED: "Interrupted",
}
_MOST_URGENT_FIRST = ("failed", "xpassed", "error", "not_run", "passed", "xfailed", "skipped")
_LOG_LINES = 6


def verdict_word(run: Results) -> str:
    return _WORDS.get(run.exit_code, "Invalid")


def status_word(case: CaseResult) -> str:
    word = case.status.replace("_", " ")
    return f"{word} ({case.reason})" if case.reason and case.status != "skipped" else word


def message_beside_checks(case: CaseResult) -> str:
    """The message, less the lines that only repeat a check."""
    repeated = {line for check in case.checks for line in f"{check.title}: {check.message}".splitlines()}
    return "\n".join(line for line in case.message.splitlines() if line not in repeated)


def counts(run: Results) -> list[tuple[str, int]]:
    summary = {str(status): count for status, count in run.summary.items()}
    return [(status, summary[status]) for status in _MOST_URGENT_FIRST if summary.get(status)]


def tally(run: Results) -> str:
    parts = [
        plural(n, status) if status == "error" else f"{n:,} {status.replace('_', ' ')}" for status, n in counts(run)
    ]
    return ", ".join(parts) or "no cases"


def caveats(run: Results) -> list[str]:
    """What there is to know of a run, other than its cases."""
    notes = []
    if run.exit_code == results.EXIT_NOTHING_RAN:
        notes.append("No case was judged: none was selected, or each was skipped or erred as expected.")
    if any(case.command for case in run.cases):
        notes.append("Its shards were run with different suites or variables.")
    if not run.finished:
        notes.append("The run didn't finish.")
    if run.shards and run.shards.missing:
        notes.append(f"Of {plural(run.shards.count, 'shard')}, this lacks: {listing(run.shards.missing)}.")
    if run.selected_by:
        notes.append(f"This is a partial run: {listing(run.selected_by, 5)}.")
    if run.still_red:
        notes.append(f"Red before, and not run now: {listing(run.still_red, 5)}.")
    return notes


def failures(run: Results) -> list[CaseResult]:
    """What is new comes first, and what never ran comes last."""
    red = [case for case in run.cases if case.status in RED]
    return sorted(red, key=lambda case: (case.status == "not_run", case.change == "same"))


def changes(run: Results) -> dict[str, list[str]]:
    """The ids that differ from the baseline, under each kind of change that there is."""
    ids = {kind: [case.id for case in run.cases if case.change == kind] for kind in ("regressed", "fixed", "new")}
    ids["gone"] = run.baseline.gone if run.baseline else []
    return {kind: each for kind, each in ids.items() if each}


def figure_lines(case: CaseResult) -> list[str]:
    """What there is to say of a case, other than why it is red."""
    lines = [f"{check.title}: {check.message}" for check in case.checks[:6]] if case.status == "passed" else []
    if timed := case.benchmark:
        lines.append(f"median {number(timed.median_ms, 4)} ms, {number(timed.throughput, 5)} samples a second")
    if timed and timed.ttft_ms is not None:
        later = "" if timed.tpot_ms is None else f", each later one {number(timed.tpot_ms, 4)} ms"
        lines.append(
            f"first token {number(timed.ttft_ms, 4)} ms{later}, {number(timed.tokens_per_second, 4)} tokens a second"
        )
    return lines + [f"note: {note}" for note in case.notes]


def last_words(case: CaseResult) -> list[str]:
    """The end of what a case printed before an error that has no traceback."""
    if not (case.log_tail and case.status == "error") or "Traceback" in case.log_tail:
        return []
    printed = re.split(r"Fatal Python error|(?:Current t|T)hread 0x|Stack \(most|\n?--- a", case.log_tail)[0]
    return [f"| {shorten(line, 200)}" for line in printed.splitlines()[-_LOG_LINES:]]


def next_steps(run: Results, case: CaseResult) -> dict[str, str]:
    """Commands, by what they are for."""
    commands = {"which node": locate_command(run, case), "rerun": rerun_command(run, case)}
    return {purpose: command for purpose, command in commands.items() if command}


def failure_text(run: Results, case: CaseResult) -> str:
    steps = [f"{purpose}: {command}" for purpose, command in next_steps(run, case).items()]
    why = case.message if case.status == "failed" else f"{status_word(case)}: {case.message}"
    return printable("\n".join([why, *last_words(case), *steps]))


def far_end(side: results.SideRecord) -> str:
    forms = {"python": "Python {}", "packages": "{}", "host": "on {}", "cpu": "{}"}
    return "; ".join(form.format(side.environment[key]) for key, form in forms.items() if key in side.environment)


def locate_command(run: Results, case: CaseResult) -> str | None:
    """For a failure between two ONNX runs."""
    models = [side.model or "" for side in (case.used, case.reference_used) if side]
    differs = any(not check.passed and check.mode not in (results.LATENCY, results.STRICT) for check in case.checks)
    if not (differs and run.command and len(models) == 2 and all(each.lower().endswith(".onnx") for each in models)):
        return None
    words = [word for word in (case.command or run.command)[2:] if word != "--strict"]
    return shlex.join([run.command[0], "locate", *words, "-k", case.id])


def rerun_command(run: Results, case: CaseResult) -> str:
    return shlex.join([*(case.command or run.command or ["orchestrator", "run", run.suite]), "-k", case.id])
