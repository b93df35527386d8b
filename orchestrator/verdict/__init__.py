"""The one place where findings become a case's status, and statuses a run's exit code.

A case passes only on evidence. In order, its findings are:

1. weighed: a fault or a lack of evidence is an error; a failed check, or NaN where none looks, is a failure;
2. held against what the suite expects: `if_unavailable` and `xfail`;
3. failed for their doubts and, under `--strict`, for their warnings too.
"""

from orchestrator.verdict.expectations import derive_known_failure, is_expected
from orchestrator.verdict.statuses import (
    build_pending_result,
    conclude,
    explain_refusal,
    has_judged,
    judge,
    judge_comparison,
    select_refused,
)
from orchestrator.verdict.weighing import (
    describe_nan,
    deserves_retry,
    is_fatal,
    list_all_checks,
    list_judged_checks,
    weigh,
)

__all__ = [
    "build_pending_result",
    "conclude",
    "derive_known_failure",
    "describe_nan",
    "deserves_retry",
    "explain_refusal",
    "has_judged",
    "is_expected",
    "is_fatal",
    "judge",
    "judge_comparison",
    "list_all_checks",
    "list_judged_checks",
    "select_refused",
    "weigh",
]
