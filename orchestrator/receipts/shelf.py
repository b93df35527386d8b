"""Things are kept for later runs on shelves. Each version is a ZIP archive, with an inventory of all that it needs.

An archive appears whole or not at all, and its checksums make a damaged one a miss.
"""

import contextlib
import functools
import json
import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from orchestrator.common.masking import conceal, mask, reveal
from orchestrator.receipts import facts
from orchestrator.receipts.libraries import read_pointers
from orchestrator.receipts.moves import Move, Places, find_place_in_checkout
from orchestrator.receipts.variables_read import AMBIENT, hash_slowly
from orchestrator.records.base import Record
from orchestrator.records.inventory import Aspect, Inventory
from orchestrator.system.cache import PARTIAL, find_entry, get_cache_folder, mark_as_used
from orchestrator.system.fingerprint import hash_facts
from orchestrator.system.machine import identify_machine

# Python, the loader and the runtimes read these in native code, where nothing shows it.
_READ_UNSEEN = re.compile(
    r"PYTHON\w*|LANG|TZ|HF_HUB_OFFLINE|(LC|LD|DYLD|MALLOC|GLIBC|CUDA|CUBLAS|CUBLASLT|CUDNN|NVIDIA|NCCL|TRT|HIP|ROCM|ROCR"
    r"|MIOPEN|HSA|ZE|SYCL|OMP|GOMP|KMP|MKL|MKLDNN|DNNL|ONEDNN|OPENBLAS|GOTO|NPY|ORT|OV|ATEN|FBGEMM|TORCH|PYTORCH|TF"
    r"|XLA|TFLITE|XNNPACK|GGML|LLAMA|FLAGS)_\w+"
)
_OF_THE_SHELL = frozenset({"_", "OLDPWD", "SHLVL", "ORCHESTRATOR_CACHE"})
_ASPECTS = {"names": "the names in ", "time": "the time of ", "modules": "the modules in ", "site": "the packages in "}
_LABEL = "label.json"
_A_PATH = re.compile(r'(?<=")/[^"]*/')


class Question(NamedTuple):
    """This is what an archive answers."""

    section: str
    home: str  # The suite lies here.
    keys: object  # They are plain data, with absolute paths.
    versions_kept: int

    @property
    def shelf(self) -> Path:
        place = find_place_in_checkout(self.home) or os.path.relpath(self.home)
        name = hash_facts([_A_PATH.sub("", mask(json.dumps(self.keys))), mask(place), identify_machine()])
        return get_cache_folder() / self.section / name


class _Label(Record):
    places: tuple[str, str, str]
    setting: str  # A digest of the question and the variables.
    inventory: Inventory


class Found:
    """This archive's inventory still holds."""

    def __init__(self, path: Path, inventory: Inventory, move: Move) -> None:
        self.path, self.inventory, self.move = path, inventory, move

    def read_text(self, archive: zipfile.ZipFile, name: str) -> str:
        return self.move.forward(reveal(archive.read(name).decode()))

    def mark_as_used(self) -> None:
        """Mark what it needs from the cache too, such as a build."""
        cache = get_cache_folder()
        needed = (self.move.forward(path) for each in self.inventory.facts.values() for path in each)
        for entry in {self.path, *filter(None, (find_entry(path, cache) for path in needed))}:
            mark_as_used(entry)


class Shelves:
    """This looks at each fact once, so it holds for one moment."""

    def __init__(self, variables: Mapping[str, str], known: dict[tuple[Aspect, str], str] | None = None) -> None:
        self._variables, self._known = variables, {} if known is None else known
        self._read_pointers = functools.cache(read_pointers)

    def find(self, question: Question, on_change: Callable[[str], object] = bool) -> Iterator[Found]:
        """Yield the archives that still answer it, the last used first. `on_change` hears why others don't."""
        for path in _list_versions(question.shelf):
            try:
                with zipfile.ZipFile(path) as archive:
                    label = _Label.model_validate(json.loads(reveal(archive.read(_LABEL).decode())))
                move = Move(Places(*label.places), Places.around(question.home))
                change = self._find_change(label, question, move)
            except Exception:  # A damaged archive raises errors of many kinds.
                continue
            if change:
                on_change(change)
            else:
                yield Found(path, label.inventory, move)

    def _find_change(self, label: _Label, question: Question, move: Move) -> str | None:
        inventory, sought = label.inventory, frozenset(label.inventory.sought_modules)

        def holds(aspect: Aspect, fact: str, path: str) -> bool:
            if aspect == "modules" or (aspect, path) not in self._known:
                self._known[aspect, path] = facts.describe(aspect, path, sought)
            return (move.backward(self._known[aspect, path]) if aspect == "link" else self._known[aspect, path]) == fact

        if label.setting != self._hash_setting(question, inventory, move):
            return "a path in its keys, a variable that counts for it, or the current folder changed"
        for aspect, by_path in inventory.facts.items():
            for path, fact in by_path.items():
                if not move.keeps(path, functools.partial(holds, aspect, fact)):
                    return f"{_ASPECTS.get(aspect, '')}{move.forward(path).removeprefix(f'{Path.cwd()}/')} changed"
        is_tied = move.is_tied_to_the_past(inventory.facts.get("content", ()))
        return "one of its files names the place where it last ran" if is_tied else None

    def _hash_setting(self, question: Question, inventory: Inventory, move: Move) -> str:
        """A slow hash makes a short secret hard to guess from it."""
        # By custom, a library's own variables begin with its name.
        prefixes = tuple(f"{Path(path).name.upper()}_" for path in inventory.facts.get("library", ()))
        names = {
            name
            for name in self._variables
            if (inventory.reads_any_variable and name not in _OF_THE_SHELL)
            or _READ_UNSEEN.fullmatch(name)
            or (name.startswith(prefixes) and not AMBIENT.fullmatch(name))
        }
        values = [[name, self._variables.get(name)] for name in sorted(names.union(inventory.variables))]
        around = _to_json([values, str(Path.cwd()), self._read_pointers()], move)
        keys = _to_json(question.keys, move)
        return hash_facts([hash_slowly(around), keys if mask(keys) == keys else hash_slowly(keys)])

    @contextlib.contextmanager
    def drafting(self, question: Question) -> Iterator["Draft"]:
        """Raise OSError if the cache can't be written to. Nothing stays of a draft that wasn't shelved."""
        (shelf := question.shelf).mkdir(parents=True, exist_ok=True)
        handle, name = tempfile.mkstemp(PARTIAL, f"{shelf.name}.", shelf)
        try:
            with os.fdopen(handle, "wb") as file:
                draft = Draft(zipfile.ZipFile(file, "w"))
                try:
                    yield draft
                    if draft.inventory:
                        self._shelve(question, draft, Path(name))
                finally:
                    with contextlib.suppress(OSError):
                        draft.archive.close()
        finally:
            Path(name).unlink(missing_ok=True)

    def _shelve(self, question: Question, draft: "Draft", file: Path) -> None:
        assert draft.inventory is not None
        places = Places.around(question.home)
        hidden = re.findall(r"\$\{env:(\w+)\}", mask(json.dumps([places, draft.inventory.model_dump()])))
        inventory = draft.inventory.model_copy(update={"variables": sorted({*draft.inventory.variables, *hidden})})
        setting = self._hash_setting(question, inventory, Move(places, places))
        label = draft.write_text(_LABEL, _Label(places=places, setting=setting, inventory=inventory).model_dump())
        draft.archive.close()
        file.chmod(file.parent.stat().st_mode & 0o666)
        file.replace(file.with_name(f"{hash_facts([label, draft.variant])}.zip"))
        for path in _list_versions(file.parent)[question.versions_kept :]:
            path.unlink(missing_ok=True)


class SecretError(OSError):
    def __init__(self) -> None:
        super().__init__("it holds a secret")


class Draft:
    """It is shelved if it has been given an inventory."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.inventory: Inventory | None = None
        self.variant = ""  # Of two archives with one inventory, the later replaces the other unless this differs.

    def write_text(self, name: str, value: object) -> str:
        """Add a value as JSON, and return that text."""
        if (text := conceal(json.dumps(value))) is None:
            raise SecretError
        self.archive.writestr(name, text)
        return text


def _to_json(value: object, move: Move) -> str:
    return move.backward(json.dumps(value, ensure_ascii=False).replace("\\n", "\n"))


def _list_versions(shelf: Path) -> list[Path]:
    with contextlib.suppress(OSError), os.scandir(shelf) as entries:
        dated = [(entry.stat().st_mtime_ns, entry.path) for entry in entries if entry.name.endswith(".zip")]
        return [Path(path) for _, path in sorted(dated, reverse=True)]
    return []
