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

GIT_COMMIT = "git commit"
_MODELS_LISTED = 20


def machine(suite_folder: Path) -> dict[str, str]:
    facts = {"orchestrator": metadata.version("orchestrator"), **machine_facts()}
    commit = _commit(suite_folder) or _commit(Path.cwd())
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
            models[f"model {side.model}"] = f"sha256:{side.model_sha256}"
    return {name: listing(each) for name, each in versions.items()} | models


def _commit(folder: Path) -> str | None:
    argv = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        environment = {**os.environ, "GIT_OPTIONAL_LOCKS": "0"}
        done = subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True, timeout=5, check=False)
        return done.stdout.strip() or None
    return None
