"""Define the key `sweep`, which runs a case on many sizes, layouts and values."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from orchestrator.common.layouts import LayoutName
from orchestrator.common.wording import listing
from orchestrator.records.sweeps import Trial, ValueFamily
from orchestrator.specs.fields import ONE_OR_MORE, Count, Whole, wrap_text_in_list
from orchestrator.specs.tensor_specs import Spec, Text

_MOST_TRIALS, _MOST_SIZES = 1_000_000, 32
_Size = Annotated[Whole, Field(lt=2**31)]


class ListedSizes(Spec):
    values: list[_Size] = Field(min_length=1, description="The only sizes to try.")


def _check_range(ends: list[int]) -> list[int]:
    if len(ends) != 2:
        raise ValueError("write `[lowest, highest]`, or `{values: […]}` for a list of sizes")
    if ends[0] > ends[1]:
        raise ValueError(f"the lowest size, {ends[0]:,}, lies above the highest, {ends[1]:,}")
    return ends


def _spell_out_size(value: Any) -> Any:
    return value if isinstance(value, dict | list | ListedSizes) else [value, value]


_SizeField = Annotated[
    Annotated[list[_Size], AfterValidator(_check_range), Tag("<range>")] | Annotated[ListedSizes, Tag("<map>")],
    Discriminator(lambda value: "<range>" if isinstance(value, list) else "<map>"),
    BeforeValidator(_spell_out_size, json_schema_input_type=list[int] | ListedSizes | int),
]
_Layouts = Annotated[
    list[LayoutName],
    Field(min_length=1),
    BeforeValidator(wrap_text_in_list, json_schema_input_type=list[LayoutName] | LayoutName),
]
_Families = Annotated[
    list[ValueFamily],
    Field(min_length=1),
    BeforeValidator(wrap_text_in_list, json_schema_input_type=list[ValueFamily] | ValueFamily),
]


class SweepSpec(Spec):
    sizes: dict[str, _SizeField] = Field(
        max_length=_MOST_SIZES, description="For each name in a `shape`, or dynamic axis: [lowest, highest]."
    )
    trials: Annotated[Count, Field(le=_MOST_TRIALS)] = 200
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

    def list_sizes(self) -> dict[str, Sequence[int]]:
        """List all sizes that may be tried for each name, from the lowest."""
        return {
            name: range(size[0], size[1] + 1) if isinstance(size, list) else sorted(set(size.values))
            for name, size in self.sizes.items()
        }

    @property
    def highest(self) -> dict[str, int]:
        return self.only.sizes if self.only else {name: sizes[-1] for name, sizes in self.list_sizes().items()}
