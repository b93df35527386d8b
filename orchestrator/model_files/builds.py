"""A build is a model that a user's function makes. It is cached for as long as all that went into it is the same."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator import user_code
from orchestrator.common.errors import CaseError
from orchestrator.common.masking import conceal, reveal
from orchestrator.common.notices import Notice, note
from orchestrator.common.wording import describe_exit
from orchestrator.model_files.recipe_process import BUILT, RECEIPT, Order
from orchestrator.receipts.facts import describe
from orchestrator.receipts.moves import Move, Places, find_place_in_checkout
from orchestrator.receipts.variables_read import VariablesRead
from orchestrator.specs.models import BuildSpec, flatten_args, is_build, map_args
from orchestrator.system.cache import get_cache_folder, lock_for_filling, mark_as_used
from orchestrator.system.file_trace import call_untraced
from orchestrator.system.fingerprint import Fingerprint, find_named_paths, hash_contents, hash_facts, walk_files

_RECEIPT_VERSION = 3  # Earlier receipts knew of less, so their builds are not served.
_LEAST_ROOM = 2**20
_UNSEEN = "is made again in each run, since this system can't show all that it reads; list those files in its `files`"


class Built(NamedTuple):
    model: Path
    fingerprint: Fingerprint  # It covers what went into the model.
    variables: tuple[VariablesRead, ...]  # Its own come first, and then those of the builds that it took.
    only_for_run: str | None  # It is set if some reads may have gone unseen.


@dataclass
class Builder:
    fetch: Callable[[str], Path]  # It makes a hub file local.
    begin: Callable[[], None]  # It is called as each build starts.
    notice: Callable[[Notice], None]
    run_id: str
    mirror: str  # A cluster's worker keeps the client's files below this folder, which is no part of a key.
    variables: Mapping[str, str]  # The worker started with these. What its libraries have set since is no input.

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
        # The checkout and the cache may both move.
        portable = json.dumps(args, sort_keys=True).replace(str(get_cache_folder()), "")
        place = find_place_in_checkout(recipe.parent) or str(recipe.parent).removeprefix(self.mirror)
        key = [_RECEIPT_VERSION, place, Path(spec.build).name, portable, list(stated.files.values()), rivals]
        # What the recipe imports and reads is known only once it has run, so each set of those has a folder here.
        versions = get_cache_folder() / "builds" / f"{spec.build.rpartition(':')[2]}-{hash_facts(key)}"
        if (built := self._find_current(versions, recipe.parent)) is None:
            with lock_for_filling(versions) as partial:
                order = Order(spec.build, args, str(partial), list(stated.files), None if files else self.run_id)
                built = self._find_current(versions, recipe.parent) or self._make(order, versions)
        if built.only_for_run is not None:
            self.notice(note(f"the build {spec.build} {_UNSEEN}"))
        fingerprint, variables, only_for_run = stated | built.fingerprint, built.variables, built.only_for_run
        for each in inner:
            fingerprint, variables = fingerprint | each.fingerprint, variables + each.variables
            only_for_run = only_for_run or each.only_for_run
        return Built(built.model, fingerprint, variables, only_for_run)

    def _find_current(self, versions: Path, home: Path) -> Built | None:
        for receipt in versions.glob(f"*/{RECEIPT}"):
            if (built := _read_receipt(receipt, home, self.variables)) and built.only_for_run in (None, self.run_id):
                mark_as_used(receipt.parent)
                return built
        return None

    def _make(self, order: Order, versions: Path) -> Built:
        argv, partial = [sys.executable, "-P", "-m", Order.__module__], Path(order.folder)
        code = call_untraced(subprocess.run, argv, input=json.dumps(order).encode(), env=self.variables).returncode
        stored = json.loads((partial / RECEIPT).read_bytes()) if code == 0 and (partial / RECEIPT).exists() else {}
        if "model" not in stored and shutil.disk_usage(partial).free < _LEAST_ROOM:  # Exporters seldom say so.
            advice = "make room, as `orchestrator cache --prune` does, or set ORCHESTRATOR_CACHE to another disk"
            failure = stored.get("error", f"the build {order.function} failed")
            raise CaseError("load", f"{failure}; the cache's disk is full; {advice}")
        if not stored:
            raise CaseError("crash", f"the build {order.function} {describe_exit(code)}")
        if "error" in stored:
            raise CaseError("load", stored["error"])
        # A build that takes this one goes by its path, so the path must tell of all that may differ.
        unseen = None if stored["only_for_run"] is None else hash_contents(partial / stored["model"])
        folder = versions / hash_facts([stored["fingerprint"], stored["variables"], unseen])
        versions.mkdir(exist_ok=True)
        shutil.rmtree(folder, ignore_errors=True)  # It served an earlier run, or someone removed its model by hand.
        (partial / RECEIPT).unlink()
        partial.rename(folder)
        stored["contents"] = {str(file.relative_to(folder)): hash_contents(file) for file in walk_files(folder)}
        (folder / RECEIPT).write_text(conceal(json.dumps(stored)) or "", encoding="utf-8")
        fingerprint, variables = Fingerprint(**stored["fingerprint"]), VariablesRead(*stored["variables"])
        return Built(folder / stored["model"], fingerprint, (variables,), stored["only_for_run"])


def list_named_by_args(spec: BuildSpec) -> list[Path]:
    """List the files and folders that a build's own arguments name."""
    plain = [value for value in flatten_args(spec.args) if not is_build(value)]
    return sorted(find_named_paths(plain, user_code.get_file(spec.build).parent))


def _read_receipt(receipt: Path, home: Path, environment: Mapping[str, str]) -> Built | None:
    """Return a build, unless it is damaged or something that went into it has changed."""
    try:
        stored = json.loads(reveal(receipt.read_text("utf-8")))
        move = Move(Places(*stored["places"]), Places.around(home))
        made = Built(receipt.parent / stored["model"], Fingerprint(**stored["fingerprint"]), (), stored["only_for_run"])
        variables, contents = VariablesRead(*stored["variables"]), dict(stored["contents"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    if not (variables.is_current(environment, move) and move.keeps_all(made.fingerprint) and made.model.exists()):
        return None
    if any(describe("content", str(receipt.parent / name)) != digest for name, digest in contents.items()):
        return None
    return made._replace(fingerprint=made.fingerprint.move(move.forward), variables=(variables,))
