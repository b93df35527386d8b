"""Say what is wrong with a value and where, putting Pydantic's errors in a suite author's words."""

import re
import typing
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from orchestrator.checks.base import COMPARATORS
from orchestrator.checks.selection import LeftOut
from orchestrator.common.errors import UsageError
from orchestrator.common.wording import format_number, shorten, suggest
from orchestrator.plan.keys import CheckSpec
from orchestrator.specs.paths import MissingFileError

Route = tuple[str | int, ...]  # The keys and indices that lead to a part.


class Mistake(NamedTuple):
    route: Route
    message: str
    at_key: bool = False  # The key is wrong, rather than its value.
    is_missing_file: bool = False


def explain(error: ValidationError, annotation: Any, value: Any) -> Iterator[Mistake]:
    """Yield the mistakes for which `value` failed to validate as `annotation`."""
    seen: set[Route] = set()
    for each in error.errors(include_url=False):
        route = _to_route(value, each["loc"])
        if each["type"] == "missing":
            yield Mistake(route, f"`{each['loc'][-1]}` is missing")
        elif each["type"] == "extra_forbidden":
            key = str(each["loc"][-1])
            advice = suggest(key, _list_valid_keys(annotation, value, each["loc"][:-1]))
            yield Mistake(route, f"unknown key {key!r}; {advice}", at_key=True)
        elif each["type"] == "unexpected_keyword_argument":  # A dataclass calls an unknown key so.
            yield Mistake(route, f"unknown key {each['loc'][-1]!r}", at_key=True)
        elif route not in seen:  # Of a union, the first member's complaint will do.
            seen.add(route)
            place = (*route, "format") if each["type"] == "union_tag_invalid" else route
            cause = each.get("ctx", {}).get("error")
            yield Mistake(place, _reword(each), is_missing_file=isinstance(cause, MissingFileError))


def explain_in_one_line(error: ValidationError, annotation: Any, value: Any) -> str:
    return "; ".join(mistake.message for mistake in explain(error, annotation, value))


def _reword(error: Any) -> str:
    context, given = error.get("ctx", {}), shorten(repr(error["input"]), 60)
    choices = re.findall(r"'([^']*)'", context.get("expected") or context.get("expected_tags") or "")
    match error["type"]:
        case "value_error":
            return str(context["error"])
        case "literal_error" | "enum" if choices:
            return f"{given} is not allowed; {suggest(str(error['input']), choices)}"
        case "union_tag_invalid":
            return f"unknown format {context['tag']!r}; {suggest(context['tag'], choices)}"
        case "union_tag_not_found":
            return "`format` is missing"
        case "model_type" | "dict_type" | "model_attributes_type":
            return f"must be a mapping, not {given}"
        case "too_short" if context["min_length"] == 1:
            return "must not be empty"
        case "less_than_equal":
            return f"must be at most {format_number(context['le'])}, not {given}"
    is_decimal_comma = isinstance(error["input"], str) and re.fullmatch(r"-?\d+,\d+", error["input"])
    advice = "; write the decimal mark as a point" if is_decimal_comma else ""
    words = re.sub(r"^(Input|Value) should", "must", error["msg"]).replace("a valid i", "an i").replace("a valid", "a")
    return f"{words}, not {given}{advice}"


def _to_route(value: Any, location: Route) -> Route:
    """Drop the steps that only Pydantic takes: unions' tags, and shorthands spelt out."""
    route: list[str | int] = []
    for step in location:
        if (isinstance(value, dict) and step in value) or (isinstance(value, list) and step in range(len(value))):
            route.append(step)
            value = value[step]  # type: ignore[index]
    return tuple(route)


def _list_valid_keys(annotation: Any, value: Any, location: Route) -> list[str]:
    models = _find_models(annotation)
    for step in location:
        fields = [model.model_fields[str(step)] for model in models if step in model.model_fields]
        formats = ((model, model.model_fields.get("format")) for model in models)
        tagged = [model for model, field in formats if field and step in typing.get_args(field.annotation)]
        models = tagged or [model for field in fields for model in _find_models(field.annotation)] or models
    for step in _to_route(value, location):
        value = value[step]
    if any("mode" in model.model_fields for model in models) and value.get("mode") in COMPARATORS.names():
        models = [*models, COMPARATORS[value["mode"]].Options, LeftOut]
    return [field.alias or name for model in models for name, field in model.model_fields.items()]


def _find_models(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in typing.get_args(annotation) for model in _find_models(argument)]


def parse_check(keys: dict[str, Any]) -> CheckSpec:
    try:
        return CheckSpec.model_validate(keys)
    except ValidationError as error:
        mistakes = explain(error, CheckSpec, keys)
        lines = [f"{x.route[0]}: {x.message}" if x.route and not x.at_key else x.message for x in mistakes]
        raise UsageError("; ".join(lines)) from None
