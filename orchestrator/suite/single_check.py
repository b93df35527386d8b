"""A check given outside any suite: on the command line, or in Python."""

from typing import Any

from pydantic import ValidationError

from orchestrator.errors import UsageError
from orchestrator.suite.case import CheckSpec
from orchestrator.suite.messages import explain


def parse_check(keys: dict[str, Any]) -> CheckSpec:
    try:
        return CheckSpec.model_validate(keys)
    except ValidationError as error:
        mistakes = explain(error, CheckSpec, keys)
        lines = [f"{route[0]}: {message}" if route and not at_key else message for route, message, at_key in mistakes]
        raise UsageError("; ".join(lines)) from None
