"""Render `summary.csv`, with a row per check, or per case that has none."""

import csv
import functools
import io
from collections.abc import Callable, Iterator
from typing import Any

from orchestrator.common.wording import to_spreadsheet_text
from orchestrator.records.results import Results

_TEXT_COLUMNS = ("id", "status", "mode", "output", "message")
_CASE_COLUMNS = ("check_passed", "reason", "change", "runtime", "device", "seconds")
_BENCHMARK_COLUMNS = ("median_ms", "percentile_ms", "throughput", "ratio", "load_ms", "peak_rss_mb")
_TOKEN_COLUMNS = ("ttft_ms", "tpot_ms", "tokens_per_second")
_LOAD_COLUMNS = ("requests", "rate", "errors")
_TIMINGS = {*_BENCHMARK_COLUMNS, *_TOKEN_COLUMNS, "encoder_ms", *_LOAD_COLUMNS}


def render(run: Results) -> Iterator[str]:
    text = io.StringIO()
    text.write("\ufeff")  # Without it, Excel doesn't read UTF-8.
    written = functools.lru_cache(maxsize=256)(to_spreadsheet_text)  # Most texts repeat from row to row.
    csv.writer(text).writerows(build_rows(run, written))
    yield text.getvalue()


def build_rows(run: Results, written: Callable[[str], str] = str) -> Iterator[list[Any]]:
    """Yield the header and then the rows. Users' texts go through `written`."""
    names = dict.fromkeys(name for case in run.cases for check in case.checks for name in check.metrics)
    if any(case.benchmark for case in run.cases):
        names |= dict.fromkeys(_BENCHMARK_COLUMNS)
    if any(case.benchmark and case.benchmark.ttft_ms is not None for case in run.cases):
        names |= dict.fromkeys(_TOKEN_COLUMNS)
    if any(case.benchmark and case.benchmark.encoder_ms is not None for case in run.cases):
        names["encoder_ms"] = None
    if any(case.benchmark and case.benchmark.errors is not None for case in run.cases):
        names |= dict.fromkeys(_LOAD_COLUMNS)
    figures = [name for name in names if name not in _TEXT_COLUMNS + _CASE_COLUMNS]
    has_reused = any(case.reused for case in run.cases)
    yield [*_TEXT_COLUMNS, *map(written, figures), *_CASE_COLUMNS, *["reused"] * has_reused]
    for case in run.cases:
        timing = case.benchmark.model_dump(include=_TIMINGS) if case.benchmark else {}
        about = [case.reason, case.change, *(each and written(each) for each in (case.runtime, case.device))]
        rows: list[Any] = [((x.mode, x.output, x.message), timing | x.metrics, x.passed) for x in case.checks]
        for own, values, passed in rows or [((None, None, case.message), timing, None)]:
            texts = [each and written(each) for each in (case.id, case.status, *own)]
            yield [
                *texts,
                *map(values.get, figures),
                passed,
                *about,
                round(case.seconds, 4),
                *[case.reused] * has_reused,
            ]
