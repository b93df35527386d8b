"""What a run ran on."""

import contextlib
import os
import subprocess
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from orchestrator.machine import machine_facts
from orchestrator.results import CaseResult
from orchestrator.wording import listing

GIT_COMMIT, CPU = "git commit", "cpu"
DIRTY = "-dirty"  # Ends a commit if tracked files differ from it.
MODEL = "model "  # Starts the key of a model's digest.
_MODELS_LISTED = 20


def machine(suite_folder: Path) -> dict[str, str]:
    facts = {"orchestrator": metadata.version("orchestrator"), **machine_facts()}
    commit = ask_git(suite_folder, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")
    return facts | {GIT_COMMIT: commit} if commit else facts


def software_and_models(cases: Iterable[CaseResult]) -> dict[str, str]:
    """Each case has its own; the first few models are repeated here, to be seen at a glance."""
    versions: dict[str, dict[str, None]] = {}
    models: dict[str, str] = {}
    for side in (side for case in cases for side in (case.used, case.reference_used) if side):
        if side.version:
            name = f"{side.runtime} in other environments" if side.environment else side.runtime
            versions.setdefault(name, {})[side.version] = None
        if side.model_sha256 and len(models) < _MODELS_LISTED:
            models[f"{MODEL}{side.model}"] = f"sha256:{side.model_sha256}"
    return {name: listing(each) for name, each in versions.items()} | models


def ask_git(suite_folder: Path, *words: str, patience: float = 5) -> str | None:
    """In the suite's repository or, if it has none, that of the current folder."""
    argv, environment = ["git", *words], {**os.environ, "GIT_OPTIONAL_LOCKS": "0"}
    for folder in (suite_folder, Path.cwd()):
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            done = subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True, timeout=patience)
            if done.returncode == 0:
                return done.stdout.strip()
    return None
