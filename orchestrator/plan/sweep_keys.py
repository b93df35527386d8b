"""Define the key `sweep`, which runs a case on many sizes, layouts and values."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from orchestrator.common.layouts import LayoutName
from orchestrator.common.wording import listing
from orchestrator.records.sweeps import Trial, ValueFamily
from orchestrator.specs.fields import ONE_OR_MORE, Count, Whole, wrap_text_in_list
from orchestrator.specs.tensor_specs import Spec, Text

MOST_TRIALS, _MOST_SIZES = 1_000_000, 32
_Size = Annotated[Whole, Field(lt=2**31)]
_FORMS = "write `[lowest, highest]`, or `{values: […]}` for a list of sizes"


class SizeSpec(Spec):
    """This is either a range, which a suite writes as a list of its ends, or `values`."""

    values: list[_Size] | None = Field(None, min_length=1, description="The only sizes to try.")
    ends: tuple[_Size, _Size] | None = Field(None, description="The lowest and the highest size.")

    @model_validator(mode="after")
    def _require_one_form(self) -> Self:
        if (self.values is None) == (self.ends is None):
            raise ValueError(_FORMS)
        if self.ends and self.ends[0] > self.ends[1]:
            raise ValueError(f"the lowest size, {self.ends[0]:,}, lies above the highest, {self.ends[1]:,}")
        return self

    def list_sizes(self) -> Sequence[int]:
        """List all that may be tried, from the lowest."""
        return range(self.ends[0], self.ends[1] + 1) if self.ends else sorted(set(self.values or ()))


def _spell_out_size(value: Any) -> Any:
    if isinstance(value, dict | SizeSpec):
        return value
    if isinstance(value, list) and len(value) != 2:
        raise ValueError(_FORMS)
    return {"ends": value} if isinstance(value, list) else {"values": [value]}


_SizeField = Annotated[SizeSpec, BeforeValidator(_spell_out_size, json_schema_input_type=SizeSpec | list[int] | int)]
_ONCE_EACH = AfterValidator(lambda names: list(dict.fromkeys(names)))
_Layouts = Annotated[
    list[LayoutName],
    Field(min_length=1),
    _ONCE_EACH,
    BeforeValidator(wrap_text_in_list, json_schema_input_type=list[LayoutName] | LayoutName),
]
_Families = Annotated[
    list[ValueFamily],
    Field(min_length=1),
    _ONCE_EACH,
    BeforeValidator(wrap_text_in_list, json_schema_input_type=list[ValueFamily] | ValueFamily),
]


class SweepSpec(Spec):
    sizes: dict[str, _SizeField] = Field(
        max_length=_MOST_SIZES, description="For each name in a `shape`, or dynamic axis: [lowest, highest]."
    )
    trials: Annotated[Count, Field(le=MOST_TRIALS)] = 200
    seed: Whole = 0
    layouts: _Layouts | None = Field(None, description="By default, all that the model's runtime has.")
    values: _Families | None = Field(None, description="How random floats are varied. By default, in all ways.")
    in_place: Annotated[list[Text], ONE_OR_MORE] = Field([], description="The inputs that the model may change.")
    only: Trial | None = Field(None, description="Run just this trial, as a reproducer does.")

    @model_validator(mode="after")
    def _require_whole_trial(self) -> Self:
        if self.only and self.only.sizes.keys() != self.sizes.keys():
            raise ValueError(f"`only` must give each of the `sizes`, and no other: {listing(self.sizes)}")
        if self.only and min((self.only.draw, *self.only.sizes.values())) < 0:
            raise ValueError("no number in `only` can be negative")
        return self

    @property
    def highest(self) -> dict[str, int]:
        return self.only.sizes if self.only else {name: size.list_sizes()[-1] for name, size in self.sizes.items()}
