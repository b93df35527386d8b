"""Only here do findings become a case's status, and statuses a run's exit code.

A case passes only on evidence. In order, its findings are:

1. weighed: a fault or a lack of evidence is an error; a failed check, or NaN where none looks, is a failure;
2. held against what the suite expects: `if_unavailable` and `xfail`;
3. failed for their doubts and, under `--strict`, for their warnings too.
"""

from orchestrator.verdict.expectations import derive_known_failure as derive_known_failure
from orchestrator.verdict.expectations import is_expected as is_expected
from orchestrator.verdict.statuses import build_pending_result as build_pending_result
from orchestrator.verdict.statuses import conclude as conclude
from orchestrator.verdict.statuses import explain_refusal as explain_refusal
from orchestrator.verdict.statuses import has_judged as has_judged
from orchestrator.verdict.statuses import judge as judge
from orchestrator.verdict.statuses import judge_comparison as judge_comparison
from orchestrator.verdict.statuses import select_refused as select_refused
from orchestrator.verdict.weighing import describe_nan as describe_nan
from orchestrator.verdict.weighing import deserves_retry as deserves_retry
from orchestrator.verdict.weighing import is_fatal as is_fatal
from orchestrator.verdict.weighing import list_all_checks as list_all_checks
from orchestrator.verdict.weighing import list_judged_checks as list_judged_checks
from orchestrator.verdict.weighing import weigh as weigh
