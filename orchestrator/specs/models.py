"""The kinds of model that a suite can name. A model's text is told apart once, when the key is validated."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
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
from orchestrator.common.part_names import PARTS, find_part_files
from orchestrator.specs.paths import (
    Code,
    FilePath,
    find_local_file,
    is_on_hub,
    is_repository,
    resolve_code,
    resolve_path,
)
from orchestrator.specs.tensor_specs import Spec
from orchestrator.user_code import is_code

API_KEY = "api_key"
GRAPH_SUFFIXES = ".onnx", ".xml"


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

    @property
    def suffix(self) -> str:
        """A folder of parts has theirs, unless it holds a checkpoint too."""
        is_an_export = os.path.isdir(self.text) and not any(Path(self.text).glob("model*.safetensors"))  # noqa: PTH112 (any text)
        parts = find_part_files(self.text, GRAPH_SUFFIXES, find_local_file) if is_an_export else {}
        return next((Path(file).suffix for file in parts.values()), super().suffix)


class HubModel(NamedModel):
    """This is a file on the hub, or an export's folder there."""

    @property
    def is_a_folder(self) -> bool:
        return "." not in self.text.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return ".onnx" if self.text.endswith("/onnx") else super().suffix


class HubRepository(HubModel):
    """This is a whole repository on the hub."""

    is_a_folder = True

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
    is_a_hub_folder = is_on_hub(value) and value.endswith("/")
    return parse_model(resolve_path(value[:-1] if is_a_hub_folder else value, info))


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
_Build = Annotated[BuildSpec, Tag("<build>")]
_Path = Annotated[_Named, Tag("<path>")]


def _tell_kind(value: Any) -> str:
    names_a_part = isinstance(value, dict) and not is_build(value) and any("coder" in str(key).lower() for key in value)
    return "<parts>" if names_a_part or isinstance(value, PartsSpec) else _tell_build_from_path(value)


def _tell_build_from_path(value: Any) -> str:
    return "<build>" if isinstance(value, dict | BuildSpec) else "<path>"


def _require_a_graph(part: NamedModel | BuildSpec) -> NamedModel | BuildSpec:
    if isinstance(part, CodeModel | HubRepository):
        raise ValueError("a part is a file, a hub file or a build")
    return part


_Part = Annotated[_Build | _Path, Discriminator(_tell_build_from_path), AfterValidator(_require_a_graph)]


class PartsSpec(Spec):
    """An encoder-decoder is exported as two or three graphs."""

    encoder: _Part
    decoder: _Part = Field(description="The merged decoder, or the one for an answer's first step.")
    decoder_with_past: _Part | None = Field(None, description="For the later steps of an unmerged export.")

    @property
    def parts(self) -> dict[str, NamedModel | BuildSpec]:
        return {name: part for name in PARTS if (part := getattr(self, name))}

    @property
    def suffix(self) -> str | None:
        """OpenVINO loads both kinds of graph, so its own counts first. Builds show none until they are made."""
        suffixes = [part.suffix for part in self.parts.values() if part.suffix]
        return ".xml" if ".xml" in suffixes else next(iter(suffixes), None)

    def __str__(self) -> str:
        return "{" + ", ".join(f"{name}: {part}" for name, part in self.parts.items()) + "}"


ModelReference = NamedModel | BuildSpec | PartsSpec
ModelSpec = Annotated[_Build | _Path | Annotated[PartsSpec, Tag("<parts>")], Discriminator(_tell_kind)]


def list_pieces(model: ModelReference | None) -> list[NamedModel | BuildSpec]:
    """List a model's parts, or else the model itself."""
    return list(model.parts.values()) if isinstance(model, PartsSpec) else [model] if model else []


def name_local_files(files: dict[str, str]) -> ModelReference:
    """Return the model that these files make. Each goes by its part, or by "" if it is the whole."""
    if "" in files:
        return parse_model(files[""])
    return PartsSpec.model_validate({part: LocalModel(file) for part, file in files.items()})
