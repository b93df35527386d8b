"""A shard notes what it ran on, so that only shards that belong together are merged."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator import verdict
from orchestrator.common.errors import UsageError
from orchestrator.records.results import CaseResult, Results, Shards
from orchestrator.session.provenance.environment import CPU, GIT_COMMIT
from orchestrator.specs.models import BuildSpec, ModelReference, list_pieces
from orchestrator.suite.case_template import PlannedCase
from orchestrator.suite.loader import Suite
from orchestrator.system.fingerprint import Fingerprint, hash_facts


def start_shard(index: int, count: int, suite: Suite, selected: Sequence[PlannedCase]) -> Shards:
    selection = hashlib.sha256("\n".join(case.id for case in selected).encode()).hexdigest()
    shards = Shards(count=count, present=[index], selection=selection, contents={})
    add_contents(shards, suite, Fingerprint.take(suite.files).files)
    shards.contents["the suite"] = shards.contents.pop(suite.path.name)  # Its file may be called anything.
    return shards


def add_contents(shards: Shards, suite: Suite, files: Mapping[str, str]) -> None:
    """Note files by paths that are the same in every checkout."""
    shards.contents |= {os.path.relpath(path, suite.path.parent): digest for path, digest in files.items()}


def add_models(shards: Shards, selected: Sequence[PlannedCase], results: Sequence[CaseResult]) -> None:
    """Note each model by its first case, since a `--var` may give each shard another path, or other `args`."""
    names: dict[str, str] = {}
    for case in selected:
        for role, side in (("model", case.plan.model), ("reference", case.plan.reference)):
            if side and str(side.model) not in names:
                name = names[str(side.model)] = f"the {role} of {case.id}"
                if args := _list_build_args(side.model):
                    shards.contents[name] = hash_facts(_strip_folders(args[0] if len(args) == 1 else args))
    for result in results:
        plan = selected[result.position].plan
        for side, used in ((plan.model, result.used), (plan.reference, result.reference_used)):
            if side and not _list_build_args(side.model) and used and used.model_sha256:
                shards.contents[names[str(side.model)]] = used.model_sha256


def _list_build_args(model: ModelReference | None) -> list[dict[str, Any]]:
    return [piece.args for piece in list_pieces(model) if isinstance(piece, BuildSpec)]


def _strip_folders(value: Any) -> Any:
    """Cut absolute paths down to their names, since folders differ from machine to machine."""
    if isinstance(value, dict):
        return {str(key): _strip_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strip_folders(item) for item in value]
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def merge(runs: Sequence[tuple[Path, Results]]) -> Results:
    first, records = runs[0][1], [run for _, run in runs]
    if len(runs) > 1:
        _require_parts_of_one_split(runs)
        _require_the_same_contents(runs)
    merged = first.model_copy()
    merged.cases = sorted((case for run in records for case in run.cases), key=lambda case: case.position)
    merged.finished = all(run.finished for run in records)
    merged.failed_fast = any(run.failed_fast for run in records)
    merged.seconds = max(run.seconds for run in records)
    merged.warnings = list(dict.fromkeys(each for run in records for each in run.warnings))
    ran = {case.id for case in merged.cases}
    merged.still_red = list(dict.fromkeys(each for run in records for each in run.still_red if each not in ran))
    merged.environment = {}
    for run in records:
        for case in run.cases if run.command != first.command else ():
            case.command = case.command or run.command
        if any(other.environment.get(CPU) != run.environment.get(CPU) for other in records):
            for timed in filter(None, (case.benchmark for case in run.cases)):
                timed.cpu = timed.cpu or run.environment.get(CPU)
        for key, value in run.environment.items():
            seen = merged.environment.setdefault(key, value)
            merged.environment[key] = seen if value in seen.split(" | ") or value == seen else f"{seen} | {value}"
    if first.shards:
        parts = [run.shards for run in records if run.shards]
        present = sorted(number for part in parts for number in part.present)
        contents = {name: digest for part in parts for name, digest in part.contents.items()}
        merged.shards = first.shards.model_copy(update={"present": present, "contents": contents, "merged": True})
    verdict.conclude(merged)
    return merged


def _require_parts_of_one_split(runs: Sequence[tuple[Path, Results]]) -> None:
    splits: set[tuple[str, int, str]] = set()
    owners: dict[int, Path] = {}
    for path, run in runs:
        if run.shards is None:
            raise UsageError(f"{path} is a whole run; only the shards of one run (--shard) can be merged")
        if not run.shards.contents:
            raise UsageError(f"{path} doesn't record which files it ran on, so it can't be merged; run it again")
        splits.add((run.suite, run.shards.count, run.shards.selection))
        if len(splits) > 1:
            raise UsageError(f"{path} and {runs[0][0]} are not shards of one run: they split different cases")
        for number in run.shards.present:
            if number in owners:
                raise UsageError(f"{path} and {owners[number]} both hold shard {number}")
            owners[number] = path


def _require_the_same_contents(runs: Sequence[tuple[Path, Results]]) -> None:
    seen: dict[str, tuple[str, Path]] = {}
    for path, run in runs:
        commit = re.match(r"\w+", run.environment.get(GIT_COMMIT, ""))  # A run itself may cause "-dirty".
        contents = ({"the commit": commit[0]} if commit else {}) | (run.shards.contents if run.shards else {})
        for name, digest in contents.items():
            other_digest, other = seen.setdefault(name, (digest, path))
            if digest != other_digest:
                raise UsageError(
                    f"{path} and {other} are not shards of one run: {name} differs "
                    f"({digest[:12]} against {other_digest[:12]}); run them again on the same files"
                )
