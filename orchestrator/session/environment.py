"""What a run ran on."""

import contextlib
import os
import platform
import re
import subprocess
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import numpy as np

from orchestrator.results import CaseResult
from orchestrator.runtimes.base import usable_cores

GIT_COMMIT = "git commit"
_MODELS_LISTED = 20


def machine(suite_folder: Path) -> dict[str, str]:
    facts = {
        "orchestrator": metadata.version("orchestrator"),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": f"{_processor()}, {usable_cores()} cores",
    }
    commit = _commit(suite_folder) or _commit(Path.cwd())
    return facts | {GIT_COMMIT: commit} if commit else facts


def software_and_models(cases: Iterable[CaseResult]) -> dict[str, str]:
    """Each case has its own; the first few models are repeated here, to be seen at a glance."""
    versions: dict[str, str] = {}
    models: dict[str, str] = {}
    for side in (side for case in cases for side in (case.used, case.reference_used) if side):
        if side.version:
            versions[side.runtime] = side.version
        if side.model_sha256 and len(models) < _MODELS_LISTED:
            models[f"model {side.model}"] = f"sha256:{side.model_sha256}"
    return versions | models


def _processor() -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as file:
        if match := re.search(r"model name\s*: (.*)", file.read(4096)):
            return match[1]
    return platform.processor() or platform.machine()


def _commit(folder: Path) -> str | None:
    argv = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        environment = {**os.environ, "GIT_OPTIONAL_LOCKS": "0"}
        done = subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True, timeout=5, check=False)
        return done.stdout.strip() or None
    return None
