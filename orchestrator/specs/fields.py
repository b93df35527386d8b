"""Keys and options take these kinds of value. A number in quotes is still a number; `true` is not."""

import contextlib
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictFloat, StrictInt


def _unquote(value: Any) -> Any:
    if isinstance(value, str):
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                return kind(value)
    return value


_UNQUOTED = BeforeValidator(_unquote)

Integer = Annotated[int, Field(ge=-(2**63), lt=2**63, strict=True), _UNQUOTED]
Whole = Annotated[int, Field(ge=0, strict=True), _UNQUOTED]
Count = Annotated[int, Field(ge=1, lt=2**63, strict=True), _UNQUOTED]
BatchSize = Annotated[Count, Field(le=1_000_000)]
Finite = Annotated[float, Field(allow_inf_nan=False, strict=True), _UNQUOTED]
Bound = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True), _UNQUOTED]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True), _UNQUOTED]
Correlation = Annotated[float, Field(ge=-1, le=1, strict=True), _UNQUOTED]
Percentile = Annotated[float, Field(gt=0, le=100, strict=True), _UNQUOTED]
Real = Annotated[Annotated[StrictFloat, Field(allow_inf_nan=False)] | StrictInt, _UNQUOTED]  # Integers stay exact.


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def wrap_text_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def refuse_map(placeholder: str) -> BeforeValidator:
    """This is for a word of a command, which may be such a placeholder."""

    def refuse(value: Any) -> Any:
        if isinstance(value, dict):
            raise ValueError(f'YAML reads braces as a map; put them in quotes: "{placeholder}"')
        return value

    return BeforeValidator(refuse)


ONE_OR_MORE = BeforeValidator(wrap_text_in_list, json_schema_input_type=list[str] | str)
