"""Define the parts of all stored records."""

import math
from typing import Annotated

from pydantic import BaseModel, ConfigDict, PlainSerializer, WithJsonSchema


def _spell_nonfinite(value: object) -> object:
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


_NONFINITE_AS_TEXT = PlainSerializer(_spell_nonfinite, when_used="json")
_NUMBER_SCHEMA = WithJsonSchema({"anyOf": [{"type": "number"}, {"enum": ["nan", "inf", "-inf"]}]})
Real = Annotated[float, _NONFINITE_AS_TEXT, _NUMBER_SCHEMA]
Number = Annotated[int | float, _NONFINITE_AS_TEXT, _NUMBER_SCHEMA]
Element = Annotated[bool | int | float | str, _NONFINITE_AS_TEXT]


def is_none(value: object) -> bool:
    return value is None


def is_empty(value: object) -> bool:
    return not value


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True)
