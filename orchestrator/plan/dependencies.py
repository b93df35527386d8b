"""This is what a plan states that its case depends on. A worker's `Receipt` adds what was really read.

Loading a model, sending files, the history's digests and `record` all ask here.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from orchestrator import user_code
from orchestrator.common.errors import DataError
from orchestrator.common.part_names import find_part_files
from orchestrator.datasets.arrays import ArraysDataset
from orchestrator.model_files.builds import list_named_by_args
from orchestrator.model_files.checkpoint import TOKENIZER_FILE, list_homes, list_settings_files
from orchestrator.plan.encoding import Encoded, decode, list_paths
from orchestrator.plan.plans import Plan, SidePlan
from orchestrator.runtimes.base import Runtime
from orchestrator.runtimes.decoding.configs import CONFIG, GENAI_CONFIG
from orchestrator.runtimes.registry import RUNTIMES
from orchestrator.specs.models import (
    GRAPH_SUFFIXES,
    BuildSpec,
    LocalModel,
    PartsSpec,
    flatten_args,
    is_build,
    list_built_options,
    list_pieces,
)
from orchestrator.specs.paths import CheckpointName, is_on_hub
from orchestrator.specs.tensor_specs import TensorSpec
from orchestrator.system.fingerprint import find_named_paths
from orchestrator.tensors.files.tensor_files import PROVENANCE_SUFFIX

# A case has four parts, and each is made of these fields of its plan.
PARTS = {
    "model": ("model", "actual", "pool", "postprocess", "generate"),
    "reference": ("reference",),
    "data": ("inputs", "dataset", "sweep", "preprocess", "expected", "labels"),
    "checks": ("compare", "rename", "unchecked", "benchmark"),
}
Place = tuple[str, str | None]  # A file or a folder, and a key in it. With no key, the place is all of it.


def list_weights(model: Path, kind: type[Runtime]) -> list[Path]:
    with contextlib.suppress(Exception):  # A damaged model is for its runtime to report.
        return kind.list_weight_files(model)
    return []


def list_side_files(plan: Plan, side: SidePlan, model: str, kind: type[Runtime], folder: Path) -> list[Path]:
    """List what loading a side may read. `model` is its model on this machine, once that is fetched or built."""
    path = user_code.get_file(model)
    own = [path, *list_weights(path, kind)] if path.is_file() else find_named_paths(model, folder)
    if side.code:  # It may load a checkpoint.
        stated = [Path(each) for each in plan.files or () if Path(each).is_file()]
        named = [*find_named_paths(side.options, folder), *find_named_paths(side.options, Path.cwd())]
        return list(dict.fromkeys([*own, user_code.get_file(side.code), *stated, *named]))
    return [*own, *kind.list_program_files(side.options, folder)]


def list_case_files(encoded: Encoded, folder: Path) -> list[Path]:
    """List the files and folders that a case's keys name on this machine, and those that belong with them."""
    named = (path for field, text in encoded.items() for path in list_paths(field, text) if not is_on_hub(path))
    files = [file for path in named for file in _list_named_files(path)]
    files += [note for file in files if os.path.isfile(note := Path(f"{file}{PROVENANCE_SUFFIX}"))]  # noqa: PTH113
    plan = decode(encoded)
    with contextlib.suppress(DataError):  # The case will say so itself.
        files += plan.dataset.files_within() if plan.dataset else ()
    for side in plan.sides:
        pieces = list_pieces(side.model)
        builds = list_built_options(side.options) + [each for each in pieces if isinstance(each, BuildSpec)]
        files += [file for build in builds for file in _walk_named_by_args(build)]
        for model in [each.text for each in pieces if isinstance(each, LocalModel)] or [""]:
            files += _list_files_of_a_model(plan, side, model, folder)
    return files


def _list_files_of_a_model(plan: Plan, side: SidePlan, model: str, folder: Path) -> Iterator[Path]:
    if side.runtime and not side.code:  # Code says what it needs in `files`.
        yield from list_side_files(plan, side, model, RUNTIMES[side.runtime], folder)
    elif side.runtime:
        yield from RUNTIMES[side.runtime].list_program_files(side.options, folder)
    if not model:
        return
    yield from (Path(model).with_name(name) for name in (GENAI_CONFIG, *[CONFIG] * plan.models_language))
    if Path(model).with_name(GENAI_CONFIG).is_file():  # Its own tokenizer is held against the dataset's.
        yield from list_settings_files(str(Path(model).with_name(TOKENIZER_FILE)))
    parts = (
        [model]
        if isinstance(side.model, PartsSpec)
        else find_part_files(model, GRAPH_SUFFIXES, os.path.isfile).values()
    )
    yield from (file for part in parts for home in list_homes(part) for file in list_settings_files(home))


def _list_named_files(path: str) -> list[Path]:
    return list_settings_files(path) if isinstance(path, CheckpointName) else [Path(path)]


def _walk_named_by_args(build: BuildSpec) -> Iterator[Path]:
    yield from list_named_by_args(build)
    for inner in filter(is_build, flatten_args(build.args)):
        yield from _walk_named_by_args(BuildSpec.model_validate(inner))


def runs_own_code(plan: Plan, paths: list[str]) -> bool:
    """Tell whether a case runs Python or a program, either of which may read files that no key names."""
    return any(path.lower().endswith(".py") for path in paths) or any(x.runtime == "command" for x in plan.sides)


def explain_unseen_reads(side: SidePlan) -> str | None:
    """Say why no watch could learn all that a side's answers depend on, if that is so."""
    if side.server:
        return "a server answers it"
    if side.runtime == "command":
        return "it runs a `command`"
    if side.environment and side.environment.launch:
        return "it runs behind a launcher"
    return "its code runs in an `environment`, where no watch is" if side.environment and side.code else None


def explain_no_reuse(plan: Plan) -> str | None:
    return "it is a benchmark" if plan.benchmark else next(filter(None, map(explain_unseen_reads, plan.sides)), None)


def list_stated_data(plan: Plan) -> list[tuple[str | None, TensorSpec | str]]:
    """List the inputs and labels that a case states as tensors, each with its name if it has one."""
    stated = [plan.inputs, plan.labels]
    if isinstance(plan.dataset, ArraysDataset):
        stated += [plan.dataset.inputs, plan.dataset.labels]
    return [part for x in filter(None, stated) for part in (x.items() if isinstance(x, dict) else [(None, x)])]


def list_places_read(plan: Plan, encoded: Encoded) -> set[Place]:
    """List all that a case's keys name, but for its goldens."""
    other_fields = encoded.keys() - {"inputs", "labels", "expected"}
    if isinstance(plan.dataset, ArraysDataset):
        other_fields.remove("dataset")
    parts = [part for _, part in list_stated_data(plan)]
    places = {(part, None) if isinstance(part, str) else (part.file or "", part.key) for part in parts}
    return places | {(path, None) for field in other_fields for path in list_paths(field, encoded[field])}
