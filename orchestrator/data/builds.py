"""Models that a user's function makes, cached by that function's file and its arguments."""

import contextlib
import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

from orchestrator import user_code
from orchestrator.data.cache import cache_folder, file_digest, fill_once
from orchestrator.data.specs import BuildSpec, is_build
from orchestrator.errors import CaseError, describe

_POINTER = ".built"  # Holds the model's path within the build's folder.


def build(spec: BuildSpec, mirror: str = "") -> Path:
    """`mirror` is the folder below which a cluster's worker keeps the client's files: no part of the key."""
    recipe, function = user_code.file_of(spec.build), spec.build.rpartition(":")[2]
    if not recipe.is_file():
        raise CaseError("load", f"no such file: {recipe}")
    args = {name: _built(value, mirror) for name, value in spec.args.items()}
    identity = json.dumps([spec.build.removeprefix(mirror), file_digest(recipe), args], sort_keys=True, default=str)
    folder = cache_folder() / "builds" / f"{function}-{hashlib.sha256(identity.encode()).hexdigest()[:20]}"

    def fill(partial: Path) -> None:
        make = user_code.load_object(spec.build)
        try:
            with contextlib.chdir(recipe.parent):
                returned = make(partial, **args)
        except Exception as error:
            raise CaseError("load", f"the build {spec.build} failed: {describe(error)}") from error
        model = (partial / returned).resolve() if isinstance(returned, str | Path) else None
        if model is None or not model.exists() or not model.is_relative_to(partial.resolve()):
            raise CaseError("load", f"{spec.build} must return the path of a model in `folder`, not {returned!r}")
        (partial / _POINTER).write_text(str(model.relative_to(partial.resolve())), encoding="utf-8")

    if folder.exists() and not _model_in(folder).exists():  # Someone cleaned the cache by hand.
        shutil.rmtree(folder, ignore_errors=True)
    return _model_in(fill_once(folder, fill))


def _model_in(folder: Path) -> Path:
    pointer = folder / _POINTER
    return folder / pointer.read_text(encoding="utf-8") if pointer.exists() else pointer


def _built(value: Any, mirror: str) -> Any:
    if is_build(value):
        return build(BuildSpec.model_validate(value), mirror)
    return [_built(item, mirror) for item in value] if isinstance(value, list) else value
