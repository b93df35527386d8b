"""Parse a check given outside any suite: on the command line, or in Python."""

from typing import Any

from pydantic import ValidationError

from orchestrator.common.errors import UsageError
from orchestrator.plan.keys import CheckSpec
from orchestrator.plan.mistakes import explain


def parse_check(keys: dict[str, Any]) -> CheckSpec:
    try:
        return CheckSpec.model_validate(keys)
    except ValidationError as error:
        mistakes = explain(error, CheckSpec, keys)
        lines = [f"{x.route[0]}: {x.message}" if x.route and not x.at_key else x.message for x in mistakes]
        raise UsageError("; ".join(lines)) from None
