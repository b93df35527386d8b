"""Choose the words that every summary uses for a run and its cases."""

import math
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from orchestrator.common.wording import (
    as_glob,
    drop_folders,
    format_number,
    format_rate,
    listing,
    plural,
    shorten,
    to_printable,
)
from orchestrator.records import results
from orchestrator.records.results import RED, Benchmark, CaseResult, Ending, Results, Status, describe_checks
from orchestrator.records.sweeps import REPRODUCER, Sweep

_WORDS = {
    results.EXIT_PASSED: "Passed",
    results.EXIT_FAILED: "Failed",
    results.EXIT_UNJUDGED: "Not judged",
    results.EXIT_NOTHING_RAN: "Nothing ran",
    results.EXIT_INTERRUPTED: "Interrupted",
}
_MOST_URGENT_FIRST: tuple[Status, ...] = ("failed", "xpassed", "error", "not_run", "passed", "xfailed", "skipped")
CHANGE_WORDS = {change: change for change in ("regressed", "changed", "fixed", "new")} | {"unknown": "not compared"}
_NOT_ON_OUTPUTS = (
    results.LATENCY,
    results.DOUBT,
    results.STRICT,
    results.MEMORY,
    results.REQUESTS,
    results.TOKEN_COUNT,
)
_LOG_LINES, _LONGEST_LINE, _GROUPS_SHOWN, _CRASHES_SHOWN = 6, 2000, 12, 3
_TELLING_START, _TELLING_END = 60, 16
_NUMBER = re.compile(r"-?\d(?:[.,]?\d)*(?:e[-+]?\d+)?")


def name_verdict(run: Results) -> str:
    return _WORDS.get(run.exit_code, "Invalid")


def name_status(case: CaseResult | Ending) -> str:
    word = case.status.replace("_", " ")
    return f"{word} ({case.reason})" if case.reason and case.status != "skipped" else word


def describe_change(case: CaseResult) -> str:
    """Say how a case differs from the baseline, if there is one and it does."""
    was = f"was {name_status(case.before)}" if case.before else ""
    if case.change == "changed" and case.before and case.before.status == case.status == "failed":
        return "changed: other checks fail"
    if case.change in ("changed", "unknown"):
        return f"{CHANGE_WORDS[case.change]}: {was}"
    if case.change == "same":
        return was or ("" if case.status == "passed" else "as before")
    return case.change or ""


def list_badges(case: CaseResult) -> list[tuple[str, str]]:
    """List each badge as its kind and its words. The status comes first."""
    words = {
        case.status: name_status(case),
        case.change or "": describe_change(case),
        "flaky": "flaky" if case.flaky else "",
        "reused": "reused" if case.reused else "",
        "warning": plural(len(case.warnings), "warning") if case.warnings else "",
    }
    return [(kind, text) for kind, text in words.items() if text]


def split_message(case: CaseResult) -> tuple[str, str]:
    """Return why an `xfailed` case is expected to fail, and what happened. Any other case has only the latter."""
    if case.status != "xfailed":
        return "", case.message
    reason = case.xfail_reason or case.message.partition("\n")[0]  # Older records have only the message.
    return reason.strip(), case.message[len(reason) :].strip()


def describe_expectation(case: CaseResult) -> str:
    """Label an `xfailed` case's reason. That of a known failure only quotes what happened, so it isn't repeated."""
    reason, happened = split_message(case)
    if not reason:
        return ""
    return "Expected to fail in this way" if _is_a_quote(reason, happened) else f"Expected to fail: {reason}"


def _is_a_quote(reason: str, happened: str) -> bool:
    """Compare only the ends, since a quote is of an earlier run, whose figures, paths and details may differ."""
    quoted, actual = (_NUMBER.sub("0", " ".join(drop_folders(text).split())) for text in (reason, happened))
    ends_alike = quoted.endswith("…") or quoted[-_TELLING_END:] == actual[-_TELLING_END:]
    return ends_alike and quoted[:_TELLING_START] == actual[:_TELLING_START]


def label_message(case: CaseResult) -> str:
    """Return the message in a form that still reads well on one line."""
    if case.status != "xfailed":
        return case.message
    return " · ".join(filter(None, (describe_expectation(case), split_message(case)[1])))


def trim_message(case: CaseResult, shown: Sequence[str] = ()) -> str:
    """Return the message, less an `xfail` reason, what only repeats its checks, and lines `shown` elsewhere."""
    if not case.message:
        return ""
    repeated = to_printable(results.describe_failures(results.select_failed(case.checks)))
    lines = [*repeated.splitlines(), *shown]

    def is_repeated(line: str) -> bool:
        return line in lines or (line.endswith("…") and line[:-1] in repeated)  # A long message is cut.

    return "\n".join(line for line in split_message(case)[1].splitlines() if not is_repeated(line))


def explain_red(case: CaseResult) -> str:
    """Say why a case is red. Unlike its message, this has every check that failed."""
    lines = [*describe_checks(results.select_failed(case.checks)), trim_message(case)]
    return to_printable("\n".join(shorten(line, _LONGEST_LINE) for line in lines if line))


def count_statuses(run: Results) -> list[tuple[str, int]]:
    return [(status, run.summary[status]) for status in _MOST_URGENT_FIRST if run.summary.get(status)]


def format_count(status: str, count: int) -> str:
    return plural(count, status) if status == "error" else f"{count:,} {status.replace('_', ' ')}"


def format_tally(run: Results) -> str:
    marks = {"flaky": sum(case.flaky for case in run.cases), "reused": sum(case.reused for case in run.cases)}
    marked = ", ".join(f"{count:,} {mark}" for mark, count in marks.items() if count)
    parts = [format_count(status, count) for status, count in count_statuses(run)]
    return (", ".join(parts) or "no cases") + (f" ({marked})" if marked else "")


def describe_suspects(case: CaseResult) -> str:
    return (
        f"A worker crashed in {case.id}, which ran well in a fresh one. An earlier case may have corrupted it: "
        f"{listing(case.suspects, 10)}. To find which, run each with that one and -j 1; `retries` accepts such a crash."
    )


def list_caveats(run: Results) -> list[str]:
    """List what there is to know of a run, other than its cases."""
    notes = []
    if run.exit_code == results.EXIT_NOTHING_RAN:
        notes.append("No case was judged: none was selected, or each was skipped or erred as expected.")
    if any(case.command for case in run.cases):
        notes.append("Its shards were run with different suites or variables.")
    notes += [describe_suspects(case) for case in run.cases if case.suspects][:_CRASHES_SHOWN]
    if not run.finished:
        notes.append("The run didn't finish.")
    if run.shards and run.shards.missing:
        notes.append(f"Of {plural(run.shards.count, 'shard')}, this lacks: {listing(run.shards.missing)}.")
    if run.selected_by:
        notes.append(f"This is a partial run: {listing(run.selected_by, 5)}.")
    if run.still_red:
        notes.append(f"Red before, and not run now: {listing(run.still_red, 5)}.")
    return notes


def list_failures(run: Results) -> list[CaseResult]:
    """List the red cases. What is new comes first, and what never ran comes last."""
    red = [case for case in run.cases if case.status in RED]
    return sorted(red, key=lambda case: (case.status == "not_run", case.change == "same"))


def group_changes(run: Results) -> dict[str, list[str]]:
    """List the ids that differ from the baseline, under each kind of change that there is."""
    ids = {kind: [case.id for case in run.cases if case.change == kind] for kind in CHANGE_WORDS}
    ids["gone"] = run.baseline.gone if run.baseline else []
    return {CHANGE_WORDS.get(kind, kind): each for kind, each in ids.items() if each}


def describe_size(move: results.Movement) -> str:
    """Say by which share a figure moved, where that means something."""
    share = (move.after - move.before) / abs(move.before) if move.before else math.nan
    if not math.isfinite(share):
        return ""
    return f"{100 * share:+.3g}%" if abs(share) < 9 else f"{format_rate(move.after / move.before)}×"


def list_moved(run: Results) -> list[CaseResult]:
    """List the cases whose figures moved: first those that end differently, and last those with only timings."""
    moved = (case for case in run.cases if case.moved)
    return sorted(moved, key=lambda case: (case.change == "same", not _has_a_check_moved(case)))


def _has_a_check_moved(case: CaseResult) -> bool:
    return any(each.figure.startswith(check.title) for each in case.moved for check in case.checks)


def describe_latency(timed: Benchmark) -> list[str]:
    """Write a line for each group of `shapes`: their pooled median is that of no real call."""
    lines = [
        f"median {format_number(group.median_ms, 4)} ms, {format_rate(group.throughput)} samples a second"
        + (f" with {group.title}" if len(timed.groups) > 1 else "")
        for group in timed.groups
    ]
    rest = len(lines) - _GROUPS_SHOWN
    return lines[:_GROUPS_SHOWN] + ([f"and {plural(rest, 'more group')}"] if rest > 0 else [])


def describe_setting(timed: Benchmark) -> str:
    """Say how a benchmark began, and under which load it ran."""
    parts = [f"load {format_number(timed.load_ms, 4)} ms"] if timed.load_ms else []
    parts.append(f"first inference {format_number(timed.first_inference_ms, 4)} ms")
    if timed.peak_rss_mb is not None:
        parts.append(f"peak memory {round(timed.peak_rss_mb):,} MiB")
    in_flight = f"{plural(timed.requests, 'request')} in flight"
    text = ", ".join([*parts, f"{timed.rate:g} requests a second, with up to {in_flight}" if timed.rate else in_flight])
    return text[0].upper() + text[1:]


def describe_passed_sweep(sweep: Sweep) -> str:
    closest = "; each check shows a trial that came closest to failing it" if sweep.trials > 1 else ""
    return f"{plural(sweep.trials, 'trial')} passed{closest}"


def describe_figures(case: CaseResult) -> list[str]:
    """List what there is to say of a case, other than why it is red."""
    lines = describe_checks(case.checks[:6]) if case.status == "passed" else []
    if case.sweep and case.status == "passed":
        lines.insert(0, describe_passed_sweep(case.sweep))
    if timed := case.benchmark:
        lines += describe_latency(timed)
    if timed and timed.ttft_ms is not None:
        later = "" if timed.tpot_ms is None else f", each later one {format_number(timed.tpot_ms, 4)} ms"
        rate = f", {format_number(timed.tokens_per_second, 4)} tokens a second" if timed.tokens_per_second else ""
        share = "" if timed.encoder_ms is None else f" ({format_number(timed.encoder_ms, 4)} in the encoder)"
        lines.append(f"first token {format_number(timed.ttft_ms, 4)} ms{share}{later}{rate}")
    return lines + [f"note: {note}" for note in case.notes]


def quote_log_end(case: CaseResult) -> list[str]:
    """Quote the end of what a case printed before an error that has no traceback."""
    if not (case.log_tail and case.status == "error") or "Traceback" in case.log_tail:
        return []
    printed = re.split(r"Fatal Python error|(?:Current t|T)hread 0x|Stack \(most|\n?--- a", case.log_tail)[0]
    return [f"| {shorten(line, 200)}" for line in printed.splitlines()[-_LOG_LINES:]]


def list_next_steps(run: Results, case: CaseResult, out: Path | None = None) -> dict[str, str]:
    """Return commands, by what they are for."""
    commands = {"smallest": format_reproducer(case, out), "which node": format_locate(run, case, out)}
    commands["rerun"] = format_rerun(run, case)
    return {purpose: command for purpose, command in commands.items() if command}


def describe_failure(run: Results, case: CaseResult) -> str:
    steps = [f"{purpose}: {command}" for purpose, command in list_next_steps(run, case).items()]
    why = explain_red(case) if case.status == "failed" else f"{name_status(case)}: {case.message}"
    return to_printable("\n".join([why, *quote_log_end(case), *steps]))


def describe_far_end(side: results.SideRecord) -> str:
    forms = {"python": "Python {}", "packages": "{}", "host": "on {}", "cpu": "{}"}
    return "; ".join(form.format(side.environment[key]) for key, form in forms.items() if key in side.environment)


def has_other_outputs(case: CaseResult) -> bool:
    return any(not check.passed and check.mode not in _NOT_ON_OUTPUTS for check in case.checks)


def can_locate(case: CaseResult) -> bool:
    """Tell whether it is a failure between ONNX graphs or PyTorch modules."""
    sides = [side for side in (case.used, case.reference_used) if side]
    can_probe = [x.runtime in ("torch", "transformers") or (x.model or "").lower().endswith(".onnx") for x in sides]
    if not (has_other_outputs(case) and can_probe == [True, True]):
        return False
    return not (sides[0].model == sides[1].model and "batch" in case.stated.get("reference", {}))  # Both get one batch.


def format_locate(run: Results, case: CaseResult, out: Path | None = None) -> str | None:
    """Write the `locate` command, if that can look into the failure. Its page goes to `out`."""
    if not (run.command and can_locate(case)):
        return None
    words = [word for word in (case.command or run.command)[2:] if word != "--strict"]
    words += ["--out", str(out)] if out and out != Path("reports", run.suite) else []
    return shlex.join([run.command[0], "locate", *words, "-k", as_glob(case.id)])


def format_reproducer(case: CaseResult, out: Path | None) -> str | None:
    """Write the command that runs only a sweep's smallest failing trial. `out` is the run's folder."""
    has_one = out and case.folder and REPRODUCER in case.files
    return shlex.join(["orchestrator", "run", f"{out}/{case.folder}/{REPRODUCER}"]) if has_one else None


def format_rerun(run: Results, case: CaseResult) -> str:
    return shlex.join([*(case.command or run.command or ["orchestrator", "run", run.suite]), "-k", as_glob(case.id)])
