"""Models that a user's function makes, cached for as long as all that went into them is the same."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator import user_code
from orchestrator.common.errors import CaseError
from orchestrator.common.wording import describe_exit
from orchestrator.model_files import recipe_process
from orchestrator.specs.models import BuildSpec, flatten_args, is_build
from orchestrator.system.cache import get_cache_folder, lock_for_filling
from orchestrator.system.fingerprint import Fingerprint, find_named_paths, hash_facts


class Built(NamedTuple):
    model: Path
    fingerprint: Fingerprint  # Of what went into it.


@dataclass
class Builder:
    fetch: Callable[[str], Path]  # Makes a hub file local.
    begin: Callable[[], None]  # Called as each build starts.
    mirror: str = ""  # The folder below which a cluster's worker keeps the client's files: no part of a key.

    def build(self, spec: BuildSpec) -> Built:
        recipe = user_code.get_file(spec.build)
        files = [self.fetch(file) for file in spec.files]
        for file in (recipe, *files):
            if not file.exists():
                raise CaseError("load", f"no such file: {file}")
        inner: list[Built] = []
        args = {name: self._with_builds_done(value, inner) for name, value in spec.args.items()}
        self.begin()
        stated = Fingerprint.of([recipe, *files, *_named_by_args(spec)])
        # A new one changes what it imports, and no file that it read.
        rivals = user_code.list_rivals_beside(spec.build)
        key = hash_facts([spec.build.removeprefix(self.mirror), args, list(stated.files.values()), *rivals])
        # What the recipe imports and reads is known only once it has run, so each set of those has a folder here.
        versions = get_cache_folder() / "builds" / f"{spec.build.rpartition(':')[2]}-{key}"
        built = _find_current(versions, recipe.parent)
        if built is None:
            with lock_for_filling(versions) as partial:
                built = _find_current(versions, recipe.parent) or _make(spec, args, stated, partial, versions)
        fingerprint = stated | built.fingerprint
        for each in inner:
            fingerprint |= each.fingerprint
        return Built(built.model, fingerprint)

    def _with_builds_done(self, value: Any, done: list[Built]) -> Any:
        if is_build(value):
            done.append(self.build(BuildSpec.model_validate(value)))
            return {recipe_process.BUILT: str(done[-1].model)}
        return [self._with_builds_done(item, done) for item in value] if isinstance(value, list) else value


def _named_by_args(spec: BuildSpec) -> list[Path]:
    plain = [item for item in flatten_args(spec.args) if not is_build(item)]
    return sorted(find_named_paths(plain, user_code.get_file(spec.build).parent))


def files_named_by_args(spec: BuildSpec) -> Iterator[Path]:
    """With those of the builds among its arguments."""
    yield from _named_by_args(spec)
    for inner in filter(is_build, flatten_args(spec.args)):
        yield from files_named_by_args(BuildSpec.model_validate(inner))


def _find_current(versions: Path, home: Path) -> Built | None:
    for receipt in versions.glob(f"*/{recipe_process.RECEIPT}"):
        if (built := _read(receipt, home)).model.exists() and built.fingerprint.is_current():
            return built
    return None


def _read(receipt: Path, home: Path) -> Built:
    stored = json.loads(receipt.read_bytes())
    return Built(receipt.parent / stored["model"], Fingerprint(**stored["fingerprint"]).placed_in(home))


def _make(spec: BuildSpec, args: dict[str, Any], stated: Fingerprint, partial: Path, versions: Path) -> Built:
    request = recipe_process.Order(spec.build, args, str(partial), list(stated.files))
    argv = [sys.executable, "-P", "-m", recipe_process.__name__]
    code = subprocess.run(argv, input=json.dumps(request).encode(), check=False).returncode
    receipt = partial / recipe_process.RECEIPT
    if not receipt.exists():
        raise CaseError("crash", f"the build {spec.build} {describe_exit(code)}")
    stored = json.loads(receipt.read_bytes())
    if "error" in stored:
        raise CaseError("load", stored["error"])
    folder = versions / hash_facts(stored["fingerprint"])
    versions.mkdir(exist_ok=True)
    shutil.rmtree(folder, ignore_errors=True)  # Someone cleaned its model away by hand.
    partial.rename(folder)
    return _read(folder / recipe_process.RECEIPT, user_code.get_file(spec.build).parent)
