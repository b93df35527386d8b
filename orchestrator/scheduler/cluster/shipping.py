"""The files that a task needs on another machine, and the task as it reads there."""

import contextlib
import dataclasses
import os
from pathlib import Path

from orchestrator.common.errors import DataError
from orchestrator.execution.sides.loaded_models import list_weights
from orchestrator.execution.task import Task
from orchestrator.model_files.builds import files_named_by_args
from orchestrator.plan.encoding import decode, list_paths, replace_paths
from orchestrator.runtimes.onnx.lookup_tables import CONFIG
from orchestrator.runtimes.registry import RUNTIMES
from orchestrator.specs.models import BuildSpec, LocalModel, list_built_options
from orchestrator.specs.paths import is_on_hub
from orchestrator.system.fingerprint import Fingerprint, list_files_to_send

Manifest = dict[str, str]  # Path on the client → the SHA-256 of what it holds.


def mirror_task(task: Task, root: str) -> Task:
    """With every path moved below `root`, which keeps them where they are relative to one another."""
    plan = replace_paths(task.plan, lambda path: path if is_on_hub(path) else root + path)
    return dataclasses.replace(task, plan=plan, folder=root + task.folder, mirror=root)


def build_manifest(task: Task) -> Manifest:
    named = [Path(path) for field, text in task.plan.items() for path in list_paths(field, text) if not is_on_hub(path)]
    plan = decode(task.plan)
    with contextlib.suppress(DataError):  # The case will say so itself.
        named += plan.dataset.files_within() if plan.dataset else ()
    for side in plan.sides:
        if isinstance(side.model, BuildSpec):
            named += files_named_by_args(side.model)
        for build in list_built_options(side.options):
            named += files_named_by_args(build)
        if side.runtime:
            named += RUNTIMES[side.runtime].list_program_files(side.options, Path(task.folder))
        if side.runtime and isinstance(side.model, LocalModel):
            named += list_weights(Path(side.model.text), RUNTIMES[side.runtime])
        if plan.models_language and isinstance(side.model, LocalModel):
            named.append(Path(side.model.text).parent / CONFIG)
    return Fingerprint.of(file for path in named for file in list_files_to_send(path) if os.access(file, os.R_OK)).files
