"""For people who stay in Python."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator import verdict
from orchestrator.comparators.base import COMPARATORS
from orchestrator.data.datasets.base import DataBatch
from orchestrator.data.labels import read_labels
from orchestrator.data.tensor_files import source_by_sample, source_of
from orchestrator.execution.checker import Checker
from orchestrator.execution.modes import has_a_metric
from orchestrator.execution.pairing import pair
from orchestrator.plan.plans import Plan
from orchestrator.plan.single_check import parse_check
from orchestrator.results import Check, Results
from orchestrator.suite.variables import FromCommandLine


def compare(actual: Any, expected: Any = None, mode: str = "tolerance", *, labels: Any = None, **options: Any) -> Check:
    """Judge one tensor, and return the check: `passed`, `metrics` and `message`.

    Tensors, and a `mask`, are numpy arrays, torch tensors or nested lists. A wrong option, or data that can't be
    judged, raises ValueError.
    """
    options = {name: value.item() if isinstance(value, np.generic) else value for name, value in options.items()}
    inputs = {}
    if not isinstance(options.get("mask"), str | None) and "mask" not in COMPARATORS[mode].Options.model_fields:
        inputs["mask"], options["mask"] = source_of(options["mask"], "mask").read(), "mask"
    plan = Plan(compare=[parse_check({"mode": mode, **options})])
    batch = DataBatch(inputs, labels=None if labels is None else read_labels(source_by_sample(labels, "labels")))
    source = source_by_sample if has_a_metric(plan) else source_of
    wanted = None if expected is None else {"output": source(expected, "expected")}
    checker = Checker(plan)
    checker.update(pair(batch, {"output": source(actual, "actual")}, wanted, plan))
    return verdict.judged_checks(checker.finish())[0]


def assert_matches(actual: Any, expected: Any = None, mode: str = "tolerance", **options: Any) -> None:
    """As `compare`, but raises AssertionError if the check fails."""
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
) -> Results:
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
    )
    finished = run_suite(options)
    assert finished is not None
    return finished[0]
