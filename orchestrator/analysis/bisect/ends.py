"""Try both ends of a line, and work out from them what to look for."""

from collections.abc import Callable
from typing import NamedTuple

from orchestrator.analysis.bisect import slowdown
from orchestrator.analysis.bisect.lines import Line, PreparingError
from orchestrator.analysis.bisect.symptoms import (
    FailedChecks,
    MovedFigure,
    SameError,
    Symptom,
    SymptomOfARun,
    describe_ending,
    read_figures,
)
from orchestrator.analysis.bisect.trial import Trial
from orchestrator.common.errors import UsageError
from orchestrator.common.wording import format_number, suggest
from orchestrator.records.results import LATENCY, CaseResult, Check, list_titles


class Ends(NamedTuple):
    symptom: Symptom
    at_bad: CaseResult


def try_ends(line: Line, figure: str | None, open_trial: Callable[[str, bool], Trial]) -> Ends:
    """`open_trial` takes a point, and whether it is to stay ready while others are tried."""
    at_bad = (bad := open_trial(line.bad, False)).run()
    failed = {title: x for title, x in zip(list_titles(at_bad.checks), at_bad.checks, strict=True) if not x.passed}
    if not (figure or failed or (at_bad.reason and at_bad.status != "skipped")):
        advice = "with --figure NAME, it looks for the move of a figure that no check fails on"
        raise UsageError(f"the bad end, {line.describe(line.bad)}, isn't bad: {describe_ending(at_bad)}; {advice}")
    gates = [check for check in failed.values() if check.mode == LATENCY]
    names = [figure.rpartition(": ")[2]] if figure else [x for gate in gates for x in gate.metrics]
    is_about_speed = at_bad.benchmark and (figure or len(gates) == len(failed))
    speed = next((slowdown.SPEEDS[x] for x in names if x in slowdown.SPEEDS), None) if is_about_speed else None
    if not speed:
        bad.close()
    at_good = (good := open_trial(line.good, bool(speed))).run()
    if speed and at_good.benchmark and (found := _find_slowdown(bad, good, speed, at_good, gates[:1] * (not figure))):
        bad.close()
        return Ends(found, at_bad)
    bad.close()
    good.close()
    symptom: SymptomOfARun
    if figure:
        symptom = MovedFigure(figure, _read_figure(line.good, at_good, figure), _read_figure(line.bad, at_bad, figure))
    elif failed:
        titles = [title for title, check in failed.items() if check.mode != LATENCY] or list(failed)
        symptom = FailedChecks(titles, at_bad.stated.get("checks"))
    else:
        symptom = SameError(at_bad, line.bad)
    if isinstance(symptom, MovedFigure) and str(symptom.good) == str(symptom.bad):
        raise UsageError(f"{figure} is {format_number(symptom.bad, 6)} at both ends; {line.if_alike}")
    is_bad, why = symptom.judge_result(at_good, line.good)
    if is_bad and at_good.reason:
        raise UsageError(f"the case can't be judged at either end: {at_good.message}")
    if is_bad is not False:
        advice = f"\nBoth ends are bad in the same way. Choose an earlier good one, or {line.if_alike}" * bool(is_bad)
        raise UsageError(f"the good end, {line.describe(line.good)}, isn't good: {why}{advice}")
    return Ends(symptom, at_bad)


def _find_slowdown(bad: Trial, good: Trial, figure: str, at_good: CaseResult, gates: list[Check]) -> Symptom | None:
    """Return None if the model is as fast as it was, and the gate may fail for another reason than noise."""
    try:
        ratio, group = slowdown.measure_ends(bad, good, figure)
    except PreparingError as error:
        raise UsageError(f"the two ends can't be timed in turns: {error}") from None
    now = next((margin for gate in gates for margin in gate.margins), None)
    earlier = (margin for check in at_good.checks for margin in check.margins if now and margin.figure == now.figure)
    before = next(earlier, None)
    if slowdown.is_slower(ratio):
        limit = slowdown.choose_limit(ratio, before, now)
        return slowdown.Slowdown(good, figure, group, limit)
    if now and (before is None or before.limit != now.limit or "ratio" in gates[0].metrics):
        return None
    raise UsageError(f"the bad end isn't clearly slower on this machine: it takes {ratio}")


def _read_figure(point: str, result: CaseResult, name: str) -> float:
    if name not in (figures := read_figures(result)):
        why = suggest(name, figures) if figures else describe_ending(result)
        raise UsageError(f"--figure {name}: the case has no such figure at {point[:40]}; {why}")
    return figures[name]
