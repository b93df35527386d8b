"""Define `feed` and `state`, which say where each input of a side comes from."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Discriminator, Field, Tag, field_validator

from orchestrator.specs.fields import Whole
from orchestrator.specs.tensor_specs import DTypeName, Spec, Text


class FeedSpec(Spec):
    model_config = ConfigDict(serialize_by_alias=True)

    source: Text | None = Field(None, alias="from", description="The data's name; by default the input's own.")
    transpose: list[Whole] | None = Field(None, description="The data's axes, in the order that the model takes them.")
    dtype: DTypeName | None = None

    @field_validator("transpose")
    @classmethod
    def _require_permutation(cls, axes: list[int] | None) -> list[int] | None:
        if axes is not None and sorted(axes) != list(range(len(axes))):
            raise ValueError("must list each axis once, counted from 0, such as [0, 2, 3, 1]")
        return axes


class CarrySpec(Spec):
    model_config = ConfigDict(serialize_by_alias=True)

    source: Text = Field(alias="from", description="The output that is fed back.")
    shape: list[Whole] | None = Field(None, description="The first zeros' shape, where the model leaves it open.")
    dtype: DTypeName | None = Field(None, description="The first zeros' dtype, where the model leaves it open.")


def _spell_out(value: Any) -> Any:
    return {"from": value} if isinstance(value, str | int | float) else value


def _tag_word_or_map(value: Any) -> str:
    return "<map>" if isinstance(value, dict) else "<word>"


FeedKey = dict[str, Annotated[FeedSpec, BeforeValidator(_spell_out, json_schema_input_type=FeedSpec | str)]]
_Carried = dict[str, Annotated[CarrySpec, BeforeValidator(_spell_out, json_schema_input_type=CarrySpec | str)]]
StateKey = Annotated[
    Annotated[Literal["reset", "keep"], Tag("<word>")] | Annotated[_Carried, Field(min_length=1), Tag("<map>")],
    Discriminator(_tag_word_or_map),
]
