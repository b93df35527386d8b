"""`summary.csv`: a row per check, or per case that has none."""

import csv
import io
from collections.abc import Iterator, Sequence

from orchestrator.results import Check, Results
from orchestrator.wording import spreadsheet_text

_TEXT_COLUMNS = ("id", "status", "mode", "output", "message")
_CASE_COLUMNS = ("check_passed", "reason", "change", "runtime", "device", "seconds")
_BENCHMARK_COLUMNS = ("median_ms", "percentile_ms", "throughput", "ratio", "load_ms", "peak_rss_mb")
_TOKEN_COLUMNS = ("ttft_ms", "tpot_ms", "tokens_per_second")


def render(run: Results) -> Iterator[str]:
    names = dict.fromkeys(name for case in run.cases for check in case.checks for name in check.metrics)
    if any(case.benchmark for case in run.cases):
        names |= dict.fromkeys(_BENCHMARK_COLUMNS)
    if any(case.benchmark and case.benchmark.ttft_ms is not None for case in run.cases):
        names |= dict.fromkeys(_TOKEN_COLUMNS)
    figures = [name for name in names if name not in _TEXT_COLUMNS + _CASE_COLUMNS]
    text = io.StringIO()
    text.write("\ufeff")  # Without it, Excel doesn't read UTF-8.
    writer = csv.writer(text)
    writer.writerow([*_TEXT_COLUMNS, *map(spreadsheet_text, figures), *_CASE_COLUMNS])
    for case in run.cases:
        timing = case.benchmark.model_dump(include={*_BENCHMARK_COLUMNS, *_TOKEN_COLUMNS}) if case.benchmark else {}
        about = [case.reason, case.change, *(spreadsheet_text(each or "") for each in (case.runtime, case.device))]
        checks: Sequence[Check | None] = case.checks
        for check in checks or [None]:
            values = timing if check is None else timing | check.metrics
            texts = (
                case.id,
                case.status,
                *(("", "", case.message) if check is None else (check.mode, check.output or "", check.message)),
            )
            passed = None if check is None else check.passed
            writer.writerow(
                [*map(spreadsheet_text, texts), *map(values.get, figures), passed, *about, round(case.seconds, 4)]
            )
    yield text.getvalue()
