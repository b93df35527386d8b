"""A case's report shows what the suite says of it: each side's keys, its data and its checks."""

import functools
import json
from typing import Any

from orchestrator.common.masking import get_secrets, mask, mask_stated
from orchestrator.common.wording import shorten, to_flow_yaml, to_printable
from orchestrator.specs.models import API_KEY
from orchestrator.suite.case_template import PlannedCase

_SIDES = "model", "reference"
_PARTS = {
    **dict.fromkeys(("inputs", "dataset", "sweep", "preprocess", "generate", "labels", "actual", "expected"), "data"),
    **dict.fromkeys(("compare", "rename", "unchecked", "benchmark"), "checks"),
}
_LONGEST, _MOST_ITEMS = 400, 12


class StatedKeys:
    def __init__(self) -> None:
        self._describe_cached = functools.lru_cache(maxsize=512)(self._describe_field)

    def describe(self, case: PlannedCase) -> dict[str, dict[str, str]]:
        stated: dict[str, dict[str, str]] = {}
        for field, text in case.encoded.items():
            if part := field if field in _SIDES else _PARTS.get(field):
                stated.setdefault(part, {}).update(self._describe_cached(field, text, str(case.folder)))
        return stated

    def _describe_field(self, field: str, text: str, folder: str) -> dict[str, str]:
        keys = json.loads(text) if field in _SIDES else {field: json.loads(text)}
        if field in _SIDES:
            keys.pop("starts_from_raw_data", None)
            if variables := (keys.get("environment") or {}).get("variables"):
                keys["environment"]["variables"] = list(variables)
            if keys.get("options", {}).get(API_KEY):  # One may be too short to be masked.
                keys["options"][API_KEY] = "…"
        shown = _abridge(mask_stated(keys) if get_secrets() else keys, f"{mask(folder)}/")
        texts = {key: each if isinstance(each, str) else to_flow_yaml(each) for key, each in shown.items()}
        return {key: to_printable(shorten(text, _LONGEST)) for key, text in texts.items()}


def _abridge(value: Any, folder: str) -> Any:
    """Cut long lists short, and start paths from the suite's folder."""
    if isinstance(value, dict):
        return {key: _abridge(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        items = [each if type(each) in (int, float) else _abridge(each, folder) for each in value[:_MOST_ITEMS]]
        return items + ["…"] * (len(value) > _MOST_ITEMS)
    return value.removeprefix(folder) if isinstance(value, str) else value
