"""A task takes its files along to another machine, where its paths read differently."""

import dataclasses
from pathlib import Path

from orchestrator.execution.task import Task
from orchestrator.plan.dependencies import list_case_files
from orchestrator.plan.encoding import replace_paths
from orchestrator.specs.paths import is_on_hub
from orchestrator.system.fingerprint import Fingerprint, list_files_to_send

Manifest = dict[str, str]  # A path on the client → the SHA-256 of what it holds.


def mirror_task(task: Task, root: str) -> Task:
    """Move every path below `root`, which keeps them where they are relative to one another."""
    plan = replace_paths(task.plan, lambda path: path if is_on_hub(path) else root + path)
    return dataclasses.replace(task, plan=plan, folder=root + task.folder, mirror=root)


def build_manifest(task: Task) -> Manifest:
    return Fingerprint.take(list_files_to_send(list_case_files(task.plan, Path(task.folder)))).files
