"""The one place where findings become a case's status, and statuses a run's exit code.

A case passes only on evidence. In order, its findings are:

1. weighed: a fault or a lack of evidence is an error; a failed check, or NaN where none looks, is a failure;
2. held against what the suite expects: `if_unavailable` and `xfail`;
3. failed for their doubts and, under `--strict`, for their warnings too.
"""

from orchestrator.verdict.expectations import is_expected, known_failure_of
from orchestrator.verdict.statuses import (
    before_running,
    conclude,
    has_judged,
    judge,
    judge_comparison,
    refused_among,
    why_refused,
)
from orchestrator.verdict.weighing import all_checks, describe_nan, deserves_retry, is_fatal, judged_checks, weigh

__all__ = [
    "all_checks",
    "before_running",
    "conclude",
    "describe_nan",
    "deserves_retry",
    "has_judged",
    "is_expected",
    "is_fatal",
    "judge",
    "judge_comparison",
    "judged_checks",
    "known_failure_of",
    "refused_among",
    "weigh",
    "why_refused",
]
