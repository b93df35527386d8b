"""A suite describes a tensor, or a set of tensors, with these keys."""

import math
from typing import Annotated, Any, Literal, Self, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    StrictInt,
    Tag,
    model_validator,
)

from orchestrator.common import dtypes
from orchestrator.common.layouts import LayoutName
from orchestrator.specs.fields import Positive, Real, Whole
from orchestrator.specs.paths import FilePath

MOST_GENERATED_BYTES = 8 * 2**30
Distribution = Literal["uniform", "normal", "beta", "laplace", "triangular", "relu", "sigmoid", "softmax", "tanh"]

_KEYS_OF_ALL = "dtype", "shape", "layout"
_KEYS_OF_FORM = {"values": set(), "file": {"key", "decimal"}, "fill": set(), "random": {"seed", "low", "high"}}
_KEYS_OF_DISTRIBUTION = {"normal": {"mean", "std"}, "laplace": {"mean", "scale"}, "beta": {"alpha", "beta"}}


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, ser_json_inf_nan="constants")


def _to_text(value: Any) -> Any:
    """Take `name: 2024` for the text that was typed."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_to_text, json_schema_input_type=str | float | bool)]
DTypeName = Annotated[
    str,
    AfterValidator(lambda name: dtypes.name_of(dtypes.parse(name))),
    Field(json_schema_extra={"enum": list(dtypes.NAMES)}),
]


def _check_size(size: Any) -> int | str:
    is_a_name = isinstance(size, str) and size.strip()[:1].isidentifier()
    if not (is_a_name or (isinstance(size, int) and not isinstance(size, bool) and size >= -1)):
        raise ValueError(f"a size is a whole number, -1, or the name of one of a sweep's `sizes`, not {size!r}")
    return cast("int | str", size)


_Size = Annotated[int | str, PlainValidator(_check_size, json_schema_input_type=int | str)]


class TensorSpec(Spec):
    """Exactly one of `values`, `file`, `fill` and `random`."""

    values: Any = Field(None, description="The elements, nested by axis.")
    file: FilePath | None = Field(None, description="A tensor file.")
    fill: bool | StrictInt | float | str | None = Field(None, description="One value for every element.")
    random: Distribution | None = Field(None, description="The distribution to draw from.")
    dtype: DTypeName | None = None
    shape: list[_Size] | None = Field(None, max_length=64, description="In a sweep, a size may be one of its names.")
    layout: LayoutName | None = Field(None, description="The strides in which a `python` or `torch` model gets it.")
    key: Text | None = Field(None, description="Which tensor, of a file that holds several.")
    decimal: Literal[".", ","] | None = Field(None, description="A table's decimal mark, where it is ambiguous.")
    seed: Whole = 0
    low: Real | None = None
    high: Real | None = Field(None, description="Exclusive.")
    mean: Real | None = None
    std: Positive | None = None
    scale: Positive | None = None
    alpha: Positive | None = None
    beta: Positive | None = None

    @model_validator(mode="after")
    def _require_one_form(self) -> Self:
        given = self.model_fields_set
        forms = [key for key in given & _KEYS_OF_FORM.keys() if key == "values" or getattr(self, key) is not None]
        if len(forms) != 1:
            raise ValueError("a tensor needs exactly one of `values`, `file`, `fill` and `random`")
        (form,) = forms
        allowed = {form, *_KEYS_OF_ALL, *_KEYS_OF_FORM[form], *_KEYS_OF_DISTRIBUTION.get(self.random or "", ())}
        if stray := given - allowed:
            raise ValueError(f"`{min(stray)}` doesn't apply to `{form}{f': {self.random}' if self.random else ''}`")
        if self.shape and self.shape.count(-1) > 1:
            raise ValueError("only one size in a shape can be -1")
        if form in ("fill", "random"):
            self._check_generated()
        elif self.size_names:
            raise ValueError(f"only a `random` or `fill` tensor can have a size with a name, as {self.size_names[0]!r}")
        return self

    @property
    def is_generated(self) -> bool:
        return self.random is not None or self.fill is not None

    @property
    def size_names(self) -> list[str]:
        return [size for size in self.shape or () if isinstance(size, str)]

    def _check_generated(self) -> None:
        dtype = dtypes.parse(self.dtype or "float32")
        known = (size for size in self.shape or () if isinstance(size, int) and size >= 0)
        if math.prod(known) * dtype.itemsize > MOST_GENERATED_BYTES:
            raise ValueError(f"as {dtypes.name_of(dtype)}, this is past the limit of 8 GiB for a generated tensor")
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError("`low` must be below `high`")
        if self.random and dtypes.kind_of(dtype) == "int" and (self.low is None or self.high is None):
            raise ValueError("random integers need `low` and `high` (exclusive)")


def _spell_out(value: Any) -> Any:
    if isinstance(value, dict | TensorSpec):
        return value
    return {"file": value} if isinstance(value, str) else {"values": value}


Tensor = Annotated[
    TensorSpec, BeforeValidator(_spell_out, json_schema_input_type=TensorSpec | str | list[Any] | float | bool | None)
]


def _tell_map_from_path(value: Any) -> str:
    return "<map>" if isinstance(value, dict) else "<path>"


# Tags stand in angle brackets, so that an error's location tells them from keys.
Tensors = Annotated[
    Annotated[dict[str, Tensor], Tag("<map>")] | Annotated[FilePath, Tag("<path>")], Discriminator(_tell_map_from_path)
]
