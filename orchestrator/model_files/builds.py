"""A build is a model that a user's function makes. It is cached for as long as all that went into it is the same."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator import user_code
from orchestrator.common.errors import CaseError
from orchestrator.common.notices import Notice, note
from orchestrator.common.wording import describe_exit
from orchestrator.model_files.recipe_process import BUILT, RECEIPT, Order
from orchestrator.model_files.variables_read import VariablesRead
from orchestrator.specs.models import BuildSpec, flatten_args, is_build, map_args
from orchestrator.system.cache import get_cache_folder, lock_for_filling
from orchestrator.system.fingerprint import Fingerprint, find_named_paths, hash_contents, hash_facts

_RECEIPT_VERSION = 2  # Earlier receipts knew of less, so their builds are not served.
_KEPT_SECONDS = 30 * 24 * 3600  # It counts from the last use.
_UNSEEN = "is made again in each run, since this system can't show all that it reads; list those files in its `files`"


class Built(NamedTuple):
    model: Path
    fingerprint: Fingerprint  # It covers what went into the model.
    variables: VariablesRead
    only_for_run: str | None  # It is set if some reads may have gone unseen.


@dataclass
class Builder:
    fetch: Callable[[str], Path]  # It makes a hub file local.
    begin: Callable[[], None]  # It is called as each build starts.
    notice: Callable[[Notice], None]
    run_id: str
    mirror: str  # A cluster's worker keeps the client's files below this folder, which is no part of a key.

    def build(self, spec: BuildSpec) -> Built:
        recipe = user_code.get_file(spec.build)
        files = [self.fetch(file) for file in spec.files]
        for file in (recipe, *files):
            if not file.exists():
                raise CaseError("load", f"no such file: {file}")
        inner: list[Built] = []

        def build_inner(value: Any) -> Any:
            if not is_build(value):
                return value
            inner.append(self.build(BuildSpec.model_validate(value)))
            return {BUILT: str(inner[-1].model)}

        args = map_args(spec.args, build_inner)
        self.begin()
        stated = Fingerprint.take([recipe, *files, *list_named_by_args(spec)])
        rivals = user_code.list_rivals_beside(spec.build)  # A new one changes an import, and no file that was read.
        key = [_RECEIPT_VERSION, spec.build.removeprefix(self.mirror), args, list(stated.files.values()), rivals]
        # What the recipe imports and reads is known only once it has run, so each set of those has a folder here.
        versions = get_cache_folder() / "builds" / f"{spec.build.rpartition(':')[2]}-{hash_facts(key)}"
        if (built := self._find_current(versions, recipe.parent)) is None:
            with lock_for_filling(versions) as partial:
                order = Order(spec.build, args, str(partial), list(stated.files), None if files else self.run_id)
                built = self._find_current(versions, recipe.parent) or self._make(order, versions, recipe.parent)
        if built.only_for_run is not None:
            self.notice(note(f"the build {spec.build} {_UNSEEN}"))
        fingerprint = stated | built.fingerprint
        for each in inner:
            fingerprint |= each.fingerprint
        return built._replace(fingerprint=fingerprint)

    def _find_current(self, versions: Path, home: Path) -> Built | None:
        for receipt in versions.glob(f"*/{RECEIPT}"):
            built = _read_receipt(receipt, home)
            may_serve = built.only_for_run in (None, self.run_id) and built.model.exists()
            if may_serve and built.variables.is_current() and built.fingerprint.is_current():
                with contextlib.suppress(OSError):  # The cache may be read-only.
                    os.utime(receipt.parent)
                return built
        return None

    def _make(self, order: Order, versions: Path, home: Path) -> Built:
        argv, partial = [sys.executable, "-P", "-m", Order.__module__], Path(order.folder)
        code = subprocess.run(argv, input=json.dumps(order).encode(), check=False).returncode
        if not (partial / RECEIPT).exists():
            raise CaseError("crash", f"the build {order.function} {describe_exit(code)}")
        stored = json.loads((partial / RECEIPT).read_bytes())
        if "error" in stored:
            raise CaseError("load", stored["error"])
        # A build that takes this one goes by its path, so the path must tell of all that may differ.
        unseen = None if stored["only_for_run"] is None else hash_contents(partial / stored["model"])
        folder = versions / hash_facts([stored["fingerprint"], stored["variables"], unseen])
        versions.mkdir(exist_ok=True)
        shutil.rmtree(folder, ignore_errors=True)  # It served an earlier run, or someone removed its model by hand.
        partial.rename(folder)
        return _read_receipt(folder / RECEIPT, home)


def remove_unused_builds() -> None:
    """Call it after a run, which has marked the builds that it used, however old they were."""
    for receipt in get_cache_folder().glob(f"builds/*/*/{RECEIPT}"):
        with contextlib.suppress(OSError):
            if receipt.parent.stat().st_mtime < time.time() - _KEPT_SECONDS:
                receipt.unlink()  # It goes first, so that half a build is never served.
                shutil.rmtree(receipt.parent)


def list_named_by_args(spec: BuildSpec) -> list[Path]:
    """List the files and folders that a build's own arguments name."""
    plain = [value for value in flatten_args(spec.args) if not is_build(value)]
    return sorted(find_named_paths(plain, user_code.get_file(spec.build).parent))


def _read_receipt(receipt: Path, home: Path) -> Built:
    stored = json.loads(receipt.read_bytes())
    fingerprint, variables = Fingerprint(**stored["fingerprint"]).place_in(home), VariablesRead(*stored["variables"])
    return Built(receipt.parent / stored["model"], fingerprint, variables, stored["only_for_run"])
