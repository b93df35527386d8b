"""Writes a case as a suite of its own, which runs from any folder and holds no secret. Reproducers are such suites."""

import json
import os
from collections.abc import Sequence
from typing import Any

from orchestrator.common import dtypes
from orchestrator.common.masking import keep_secret, mask_stated
from orchestrator.common.wording import escape_variables
from orchestrator.execution.sides.side import Side


def describe_side(side: Side) -> dict[str, Any]:
    """Return the keys that say how a side runs. Paths that start in the suite's folder are written in full."""
    spec, folder = side.plan, side.runtime.request.folder

    def anchor(word: Any) -> Any:
        if isinstance(word, list | dict):
            return dtypes.map_parts(anchor, word)
        return str(folder / word) if isinstance(word, str) and word and os.path.isfile(folder / word) else word  # noqa: PTH113 (any text)

    keys = {"runtime": side.loaded.runtime_name, "device": spec.device}
    environment = spec.environment and spec.environment.model_dump(exclude_unset=True)
    if environment and "launch" in environment:
        program, *words = environment["launch"]
        environment["launch"] = [anchor(program) if "/" in program else program, *anchor(words)]
    stated = {"threads": spec.threads, "environment": environment}
    return keys | {"options": anchor(spec.options)} | {key: value for key, value in stated.items() if value}


def render_suite(heading: str, case: dict[str, Any], sides: Sequence[Side]) -> str:
    # A side's variable may also have come from our own environment, by way of `--var`.
    stated = {value for side in sides if side.plan.environment for value in side.plan.environment.variables.values()}
    for name, value in os.environ.items():
        if value in stated:
            keep_secret(name, value)
    body = "\n    ".join(f"{key}: {json.dumps(value)}" for key, value in mask_stated(case).items())
    return f"{heading}name: repro\ncases:\n  - {escape_variables(body)}\n"
