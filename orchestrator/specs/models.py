"""The kinds of model that a suite can name. A model's text is told apart once, when the key is validated."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    PlainSerializer,
    PlainValidator,
    Tag,
    ValidationInfo,
    model_validator,
)

from orchestrator.common.masking import keep_literal_key
from orchestrator.specs.paths import Code, FilePath, is_on_hub, is_repository, resolve_code, resolve_path
from orchestrator.specs.tensor_specs import Spec
from orchestrator.user_code import is_code

API_KEY = "api_key"


@dataclass(frozen=True)
class NamedModel:
    """One piece of text names such a model."""

    text: str

    def __str__(self) -> str:
        return self.text

    @property
    def suffix(self) -> str:
        return "." + self.text.rpartition(".")[2].lower()

    @property
    def stem(self) -> str:
        return Path(self.text).stem


class LocalModel(NamedModel):
    """This is a file or a folder on this machine."""


class HubModel(NamedModel):
    """This is a file on the hub."""


class HubRepository(HubModel):
    """This is a whole repository on the hub."""

    @property
    def stem(self) -> str:
        return self.text.partition("@")[0].rpartition("/")[2]


class CodeModel(NamedModel):
    """This is a function or an object in the suite's Python, written `file.py:name`."""

    suffix = ".py"

    @property
    def stem(self) -> str:
        return self.text.rpartition(":")[2]


class BuildSpec(Spec):
    build: Code = Field(description="`function(folder, **args)` writes a model into `folder` and returns its path.")
    args: dict[str, Any] = Field({}, description="Its arguments; one that is itself a build arrives as a path.")
    files: list[FilePath] = Field([], description="Other files and folders whose change calls for a new build.")

    suffix: ClassVar[None] = None  # It is known only once the model has been built.

    @model_validator(mode="before")
    @classmethod
    def _resolve_nested(cls, value: Any, info: ValidationInfo) -> Any:
        return _resolve_builds_in_args(value, info, is_build)


ModelReference = NamedModel | BuildSpec


def parse_model(text: str) -> NamedModel:
    """Return the model that a valid text names."""
    if is_code(text):
        return CodeModel(text)
    if is_repository(text):
        return HubRepository(text)
    return HubModel(text) if is_on_hub(text) else LocalModel(text)


def _resolve_model(value: Any, info: ValidationInfo) -> NamedModel:
    if isinstance(value, NamedModel):
        return value
    if isinstance(value, str) and (".py:" in value or value.endswith(".py")):
        return CodeModel(resolve_code(value, info))
    if isinstance(value, str) and is_repository(repository := value.removesuffix("/")):
        return HubRepository(str(info.context(repository) if info.context else repository))
    return parse_model(resolve_path(value, info))


def is_build(value: Any) -> bool:
    return isinstance(value, dict) and "build" in value


def is_built_option(value: Any) -> bool:
    """Tell whether a value among a runtime's `args` is a build. There, `build` may also be an ordinary key."""
    return is_build(value) and is_code(str(value["build"]))


def map_args(args: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    """Convert each argument, or each item of one that is a list. Those are the places where a build may stand."""

    def visit(value: Any) -> Any:
        return list(map(visit, value)) if isinstance(value, list) else convert(value)

    return {name: visit(value) for name, value in args.items()}


def flatten_args(args: Any) -> Iterator[Any]:
    """Yield the values that `map_args` would convert."""
    for value in args.values() if isinstance(args, dict) else args:
        yield from flatten_args(value) if isinstance(value, list) else [value]


def list_built_options(options: dict[str, Any]) -> list[BuildSpec]:
    """List the builds among a runtime's `args`."""
    values = flatten_args(args) if isinstance(args := options.get("args"), dict) else ()
    return [BuildSpec.model_validate(value) for value in values if is_built_option(value)]


def _resolve_builds_in_args(keys: Any, info: ValidationInfo, is_meant: Callable[[Any], bool]) -> Any:
    def resolve(value: Any) -> Any:
        return BuildSpec.model_validate(value, context=info.context).model_dump() if is_meant(value) else value

    has_args = isinstance(keys, dict) and isinstance(keys.get("args"), dict)
    return {**keys, "args": map_args(keys["args"], resolve)} if has_args else keys


def _resolve_options(options: Any, info: ValidationInfo) -> Any:
    if isinstance(options, dict) and isinstance(key := options.get(API_KEY), str | int):
        keep_literal_key(str(key))  # It is one even if it was written literally.
    return _resolve_builds_in_args(options, info, is_built_option)


RuntimeOptions = Annotated[dict[str, Any], BeforeValidator(_resolve_options)]
_Named = Annotated[NamedModel, PlainValidator(_resolve_model, json_schema_input_type=str), PlainSerializer(str)]
ModelSpec = Annotated[
    Annotated[BuildSpec, Tag("<build>")] | Annotated[_Named, Tag("<path>")],
    Discriminator(lambda value: "<build>" if isinstance(value, dict | BuildSpec) else "<path>"),
]
