"""Define the keys that say where a side runs and how it is wired: `environment`, `feed`, `state` and `pool`."""

import contextlib
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    StrictStr,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from orchestrator.specs.fields import ONE_OR_MORE, Whole, refuse_map
from orchestrator.specs.paths import MissingFileError, resolve_path
from orchestrator.specs.tensor_specs import DTypeName, Spec, Text

Pool = Literal["mean", "cls", "last"]
COMMAND = "{command}"
_THREADS = "OMP_NUM_THREADS"
_VERSION = re.compile(r"\d+(\.\d+){0,2}")
_LOCAL_PACKAGE = re.compile(r"(?P<path>[.~/].*?|[^@:;]+(?:/[^@:;]*?|\.whl|\.tar\.gz|\.zip))(?P<extras>\[[\w, -]*\])?")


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


FeedKey = dict[str, Annotated[FeedSpec, BeforeValidator(_spell_out, json_schema_input_type=FeedSpec | str)]]
_Carried = dict[str, Annotated[CarrySpec, BeforeValidator(_spell_out, json_schema_input_type=CarrySpec | str)]]
StateKey = Annotated[
    Annotated[Literal["reset", "keep"], Tag("<word>")] | Annotated[_Carried, Field(min_length=1), Tag("<map>")],
    Discriminator(lambda value: "<map>" if isinstance(value, dict) else "<word>"),
]


def find_local_path(requirement: str) -> str | None:
    """Return the wheel or the folder that a requirement names, if it names one."""
    match = _LOCAL_PACKAGE.fullmatch(requirement)
    return match["path"] if match else None


def _refuse_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def _resolve_requirement(text: Any, info: ValidationInfo) -> Any:
    if not (isinstance(text, str) and text.strip()) or text.strip().startswith("-"):
        raise ValueError("must be a requirement, such as onnxruntime==1.22.0, or the path of a wheel or a project")
    path = find_local_path(text)
    return resolve_path(type(text)(path), info) + text[len(path) :] if path else text.strip()


def _refuse_number(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError(f'a version must be quoted, as in "{value}", since YAML reads 3.10 as the number 3.1')
    return value


def _check_variable_name(name: str) -> str:
    if not re.fullmatch(r"[^-=\0][^=\0]*", name):
        raise ValueError(f"{name!r} can't be the name of an environment variable")
    return name


_Word = Annotated[Text, refuse_map(COMMAND), AfterValidator(_refuse_nul)]
_Requirement = Annotated[str, BeforeValidator(_resolve_requirement), AfterValidator(_refuse_nul)]
_Packages = Annotated[list[_Requirement], Field(min_length=1), ONE_OR_MORE]
_Python = Annotated[StrictStr, Field(min_length=1), BeforeValidator(_refuse_number), AfterValidator(_refuse_nul)]


class EnvironmentSpec(Spec):
    """The side runs in a process of its own."""

    packages: _Packages | None = Field(None, description="Requirements, installed once into a cached environment.")
    python: _Python | None = Field(None, description='A path, a command or, with `packages`, a version such as "3.9".')
    launch: Annotated[list[_Word], Field(min_length=1)] | None = Field(
        None, description="The command to start it through. Our words are appended, or replace {command} as one line."
    )
    variables: dict[Annotated[str, AfterValidator(_check_variable_name)], _Word] = Field({})

    @model_validator(mode="before")
    @classmethod
    def _resolve_python(cls, value: Any, info: ValidationInfo) -> Any:
        """Resolve the path of `python`, unless it lies behind a launcher and so on the other machine."""
        if not (isinstance(value, dict) and isinstance(python := value.get("python"), str) and "/" in python):
            return value
        if (value.get("packages") or not value.get("launch")) and not python.startswith("/"):
            with contextlib.suppress(MissingFileError):  # That makes the case unavailable, not the suite invalid.
                return value | {"python": resolve_path(python, info)}
        return value

    @model_validator(mode="after")
    def _require_startable(self) -> Self:
        if self.python and _VERSION.fullmatch(self.python) and not self.packages:
            raise ValueError(f"a version as `python` needs `packages`; otherwise name a command: python{self.python}")
        if self.launch and COMMAND in self.launch[0]:
            raise ValueError(f"`launch` starts with a program; for a shell, write [sh, -c, '… {COMMAND}']")
        return self

    @property
    def has_own_python(self) -> bool:
        return bool(self.packages or self.python)

    @property
    def threads(self) -> int | None:
        """Return the threads that its variables state, which our own share of the cores must not overrule."""
        stated = self.variables.get(_THREADS, "")
        return int(stated) or None if stated.isdecimal() else None

    def with_threads(self, threads: int) -> Self:
        return self.model_copy(update={"variables": self.variables | {_THREADS: str(threads)}})
