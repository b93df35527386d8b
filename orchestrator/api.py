"""Compare tensors, run suites and load results from Python."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from orchestrator.checks.base import COMPARATORS
from orchestrator.common.wording import to_one_line
from orchestrator.execution.batches.side_batch import CaseBatch
from orchestrator.execution.checking.comparison import judge_pairing, parse_codes
from orchestrator.execution.checking.modes import has_a_metric
from orchestrator.execution.outputs.pairing import pair
from orchestrator.plan.mistakes import parse_check
from orchestrator.plan.plans import Plan
from orchestrator.records.results import LONGEST_REPR, Check, Results, select_failed
from orchestrator.reports import phrases, summary_csv
from orchestrator.suite.variables import FromCommandLine
from orchestrator.system import float_mode
from orchestrator.tensors.files.tensor_files import to_source, to_source_by_sample
from orchestrator.tensors.labels import read_labels

if TYPE_CHECKING:
    import pandas as pd

# The log is silent unless someone listens. pytest does, and shows it when a test fails.
_LOG = logging.getLogger("orchestrator")
_LOG.addHandler(logging.NullHandler())
_FAILURES_LOGGED = 20


class Run(Results):
    """This is the record of a run, as `run` and `load_results` return it."""

    @classmethod
    def of(cls, results: Results) -> "Run":
        return cls.model_construct(results.model_fields_set, **dict(results))

    def to_dataframe(self) -> "pd.DataFrame":
        """Return a row for each check, or for each case that has none, as in `summary.csv`."""
        import pandas as pd

        header, *rows = summary_csv.build_rows(self)
        return pd.DataFrame(rows, columns=header)

    def __repr__(self) -> str:
        """Return what pytest shows of a failed `assert`."""
        first = [f"{case.id}: {case.message}" for case in phrases.list_failures(self)[:1]] or phrases.list_caveats(self)
        text = " ".join([f"{phrases.name_verdict(self)}: {phrases.format_tally(self)}.", *first])
        return f"<{to_one_line(text, LONGEST_REPR)}>"


@float_mode.use_standard()
def compare(
    actual: Any,
    expected: Any = None,
    mode: str = "tolerance",
    *,
    labels: Any = None,
    allow_warnings: str | Sequence[str] = (),
    **options: Any,
) -> Check:
    """Judge one tensor, and return the check: `passed`, `metrics` and `message`.

    Tensors, and a `mask`, are numpy arrays, torch tensors or nested lists. A doubt fails the check, unless
    `allow_warnings` has its code. A wrong option, or data that can't be judged, raises ValueError.
    """
    options = {name: value.item() if isinstance(value, np.generic) else value for name, value in options.items()}
    inputs = {}
    if not isinstance(options.get("mask"), str | None) and "mask" not in COMPARATORS[mode].Options.model_fields:
        inputs["mask"], options["mask"] = to_source(options["mask"], "mask").read(), "mask"
    plan = Plan(compare=[parse_check({"mode": mode, **options})], allow_warnings=parse_codes(allow_warnings))
    batch = CaseBatch.of_inputs(inputs, None if labels is None else read_labels(to_source_by_sample(labels, "labels")))
    source = to_source_by_sample if has_a_metric(plan) else to_source
    wanted = None if expected is None else {"output": source(expected, "expected")}
    pairing = pair(batch, {"output": source(actual, "actual")}, wanted, plan)
    (check, *further), notices = judge_pairing(plan, pairing, 'pass allow_warnings="{}"')
    check.warnings = [str(notice) for notice in notices if notice.code]
    if check.passed and (failed := select_failed(further)):
        check.passed, check.message = False, f"{failed[0].message}; {check.message}"
    return check


def assert_matches(actual: Any, expected: Any = None, mode: str = "tolerance", **options: Any) -> None:
    """Call `compare`, and raise AssertionError if the check fails."""
    __tracebackhide__ = True  # pytest then points at the caller.
    check = compare(actual, expected, mode, **options)
    if not check.passed:
        raise AssertionError(f"{check.mode}: {check.message}")


def run(
    suite: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    select: str | Sequence[str] = (),
    tags: str | Sequence[str] = (),
    variables: Mapping[str, Any] | None = None,
    strict: bool = False,
    reuse: bool = False,
) -> Run:
    """Run a suite and write its reports. The record returned has `exit_code`, `summary` and `cases`.

    An invalid suite raises UsageError.
    """
    from orchestrator.session.run import RunOptions, run_suite

    given = {
        name: FromCommandLine(os.fspath(value)) if isinstance(value, str | os.PathLike) else value
        for name, value in (variables or {}).items()
    }
    options = RunOptions(
        suite=os.fspath(suite),
        variables=given,
        globs=[select] if isinstance(select, str) else select,
        tags=[tags] if isinstance(tags, str) else tags,
        out=None if out is None else Path(out),
        jobs=jobs,
        strict=strict,
        reuse=reuse,
    )
    finished = run_suite(options)
    assert finished is not None
    results = finished[0]
    for case in phrases.list_failures(results)[:_FAILURES_LOGGED]:
        _LOG.warning("%s: %s", to_one_line(case.id), phrases.describe_failure(results, case))
    return Run.of(results)


def load_results(location: str | os.PathLike[str]) -> Run:
    """Read the record in a run's folder, or in a `results.json`. One that can't be read raises UsageError."""
    from orchestrator.session.folder.stored_runs import read_run

    return Run.of(read_run(Path(location)))
