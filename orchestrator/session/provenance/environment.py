"""A run notes the machine, the software and the models that it ran on."""

from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from orchestrator.common.wording import listing
from orchestrator.records.results import CaseResult, PartRecord, SideRecord
from orchestrator.session.provenance.checkout import GitError, find_checkout_of_suite
from orchestrator.system.machine import describe_machine

GIT_COMMIT, CPU = "git commit", "cpu"
GIT_ERROR = "git error"  # It stands in place of the commit if git failed in a repository.
MODEL = "model "  # It starts the key of a model's digest.
_MODELS_LISTED = 20


def describe_run(suite_folder: Path) -> dict[str, str]:
    facts = {"orchestrator": metadata.version("orchestrator"), **describe_machine()}
    try:
        checkout = find_checkout_of_suite(suite_folder)
        return facts | {GIT_COMMIT: checkout.describe()} if checkout else facts
    except GitError as error:
        return facts | {GIT_ERROR: str(error)}


def describe_software_and_models(cases: Iterable[CaseResult]) -> dict[str, str]:
    """Repeat the runtimes' versions and the first few models from the cases, to be seen at a glance."""
    versions: dict[str, dict[str, None]] = {}
    models: dict[str, str] = {}
    for side in (side for case in cases for side in (case.used, case.reference_used) if side):
        if side.version:
            name = f"{side.runtime} in other environments" if side.environment else side.runtime
            versions.setdefault(name, {})[side.version] = None
        files: list[PartRecord | SideRecord] = [*side.parts.values()] or [side]
        for file in (each for each in files if each.model_sha256 and len(models) < _MODELS_LISTED):
            models[f"{MODEL}{file.model}"] = f"sha256:{file.model_sha256}"
    return {name: listing(each) for name, each in versions.items()} | models
