"""How a suite describes a tensor, a set of tensors and a model."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    StrictInt,
    Tag,
    ValidationInfo,
    model_validator,
)

from orchestrator.common import dtypes
from orchestrator.specs.fields import Positive, Real, Whole
from orchestrator.specs.paths import Code, FilePath, ModelPath
from orchestrator.user_code import is_code

MOST_GENERATED_BYTES = 8 * 2**30
Distribution = Literal["uniform", "normal", "beta", "laplace", "triangular", "relu", "sigmoid", "softmax", "tanh"]

_KEYS_OF_FORM = {"values": set(), "file": {"key", "decimal"}, "fill": set(), "random": {"seed", "low", "high"}}
_KEYS_OF_DISTRIBUTION = {"normal": {"mean", "std"}, "laplace": {"mean", "scale"}, "beta": {"alpha", "beta"}}


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, ser_json_inf_nan="constants")


def _as_text(value: Any) -> Any:
    """`name: 2024` means the text that was typed."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
DTypeName = Annotated[
    str,
    AfterValidator(lambda name: dtypes.name_of(dtypes.parse(name))),
    Field(json_schema_extra={"enum": list(dtypes.NAMES)}),
]


class TensorSpec(Spec):
    """Exactly one of `values`, `file`, `fill` and `random`."""

    values: Any = Field(None, description="The elements, nested by axis.")
    file: FilePath | None = Field(None, description="A tensor file.")
    fill: bool | StrictInt | float | str | None = Field(None, description="One value for every element.")
    random: Distribution | None = Field(None, description="The distribution to draw from.")
    dtype: DTypeName | None = None
    shape: list[Annotated[int, Field(ge=-1, strict=True)]] | None = Field(None, max_length=64)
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
    def _has_one_form(self) -> Self:
        given = self.model_fields_set
        forms = [
            form for form in _KEYS_OF_FORM if form in given and (form == "values" or getattr(self, form) is not None)
        ]
        if len(forms) != 1:
            raise ValueError("a tensor needs exactly one of `values`, `file`, `fill` and `random`")
        (form,) = forms
        if (
            stray := given
            - {form, "dtype", "shape"}
            - _KEYS_OF_FORM[form]
            - _KEYS_OF_DISTRIBUTION.get(self.random or "", set())
        ):
            raise ValueError(f"`{min(stray)}` doesn't apply to `{form}{f': {self.random}' if self.random else ''}`")
        if self.shape and self.shape.count(-1) > 1:
            raise ValueError("only one size in a shape can be -1")
        if form in ("fill", "random"):
            self._check_generated()
        return self

    def _check_generated(self) -> None:
        dtype = dtypes.parse(self.dtype or "float32")
        if self.shape and math.prod(size for size in self.shape if size >= 0) * dtype.itemsize > MOST_GENERATED_BYTES:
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


def _map_or_path(value: Any) -> str:
    return "<map>" if isinstance(value, dict) else "<path>"


# Tags stand in angle brackets, so that an error's location tells them from keys.
Tensors = Annotated[
    Annotated[dict[str, Tensor], Tag("<map>")] | Annotated[FilePath, Tag("<path>")], Discriminator(_map_or_path)
]


class BuildSpec(Spec):
    build: Code = Field(description="`function(folder, **args)` writes a model into `folder` and returns its path.")
    args: dict[str, Any] = Field({}, description="Its arguments; one that is itself a build arrives as a path.")
    files: list[FilePath] = Field([], description="Other files and folders whose change calls for a new build.")

    @model_validator(mode="before")
    @classmethod
    def _resolve_nested(cls, value: Any, info: ValidationInfo) -> Any:
        if not (isinstance(value, dict) and isinstance(value.get("args"), dict)):
            return value
        return {**value, "args": {name: _nested(arg, info) for name, arg in value["args"].items()}}


def is_build(value: Any) -> bool:
    return isinstance(value, dict) and "build" in value


def is_built_option(value: Any) -> bool:
    """Among a runtime's options, `build` may also be an ordinary key."""
    return is_build(value) and is_code(str(value["build"]))


def _nested(value: Any, info: ValidationInfo, is_meant: Callable[[Any], bool] = is_build) -> Any:
    if is_meant(value):
        return BuildSpec.model_validate(value, context=info.context).model_dump()
    return [_nested(item, info, is_meant) for item in value] if isinstance(value, list) else value


def _resolve_built_args(options: Any, info: ValidationInfo) -> Any:
    if not (isinstance(options, dict) and isinstance(options.get("args"), dict)):
        return options
    return {**options, "args": {name: _nested(arg, info, is_built_option) for name, arg in options["args"].items()}}


RuntimeOptions = Annotated[dict[str, Any], BeforeValidator(_resolve_built_args)]


def _build_or_path(value: Any) -> str:
    return "<build>" if isinstance(value, dict | BuildSpec) else "<path>"


ModelSpec = Annotated[
    Annotated[BuildSpec, Tag("<build>")] | Annotated[ModelPath, Tag("<path>")], Discriminator(_build_or_path)
]
