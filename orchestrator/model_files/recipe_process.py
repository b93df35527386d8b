"""A build's function runs in a process of its own, where all that is imported and read is the function's doing."""

import ast
import dataclasses
import faulthandler
import json
import os
import re
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator import user_code
from orchestrator.common.errors import CaseError, describe, find_shortage
from orchestrator.receipts.hearing import MODULE_FINDERS, find_source, hear_looks
from orchestrator.receipts.moves import Places
from orchestrator.receipts.variables_read import VariablesRead, VariableWatch
from orchestrator.system.cache import get_cache_folder
from orchestrator.system.file_trace import FileTrace
from orchestrator.system.fingerprint import Fingerprint
from orchestrator.system.telemetry import block_openvino_telemetry
from orchestrator.user_code.imports import IMPORTER
from orchestrator.user_code.packages import get_attribute, is_installed

_SYSTEM = re.compile(r"/(proc|sys|dev|etc|run|(usr/)?(s?bin|lib(32|64|exec)?|share|include)|usr/local/(lib|cuda.*?))/")
_PYTHONS_OWN = [Path(top, part) for top in (sys.prefix, sys.base_prefix) for part in ("bin", "lib", "pyvenv.cfg")]
_CHECKPOINTS = (".safetensors", ".onnx", ".pt", ".pth", ".ckpt", ".bin", ".h5", ".keras", ".pb", ".tflite", ".gguf")
_OUR_PACKAGE = Path(__file__).parent.parent  # Exporters read the sources on the stack, and ours may be a checkout.
_SHELL_WORD = re.compile(r"""[^\s'"=<>|;&]+""")
_LIBRARY = re.compile(r"/(?:site|dist)-packages/(\w+)")
RECEIPT = ".built"  # This file in the build's folder holds the model's path and what went into it, or an error.
BUILT = "build"  # An argument {BUILT: path} arrives as a Path.


class RecipeWatch:
    """It learns what goes into a build from Python's own events, and from a trace where the system has one."""

    def __init__(self) -> None:
        self._trace = FileTrace(("open", "run"))
        self._started = time.time_ns()
        self._read: set[Path] = set()
        self._looked_at: set[Path] = set()  # The build may go another way once one of these appears, goes or changes.
        self._rewritten: set[Path] = set()  # These were read before they were written.
        self._written: set[Path] = set()
        self._named: set[Path] = set()  # Command lines name these, if they are files at all.
        self._listed: set[Path] = set()
        self._searched: Counter[Path] = Counter()  # Imports listed these folders, which says nothing of the build.
        self._modules_before = set(sys.modules)
        self._variables = VariableWatch()
        sys.addaudithook(self._hear)
        hear_looks(lambda _, path: self._looked_at.add(_make_absolute(path)))

    def _hear(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(details[0], int):
            self._note_opening(_make_absolute(details[0]), flags=details[2])
        elif event in ("os.listdir", "os.scandir") and not isinstance(details[0], int):
            folder = _make_absolute(details[0] or ".")
            if sys._getframe(1).f_globals.get("__name__", "").startswith(MODULE_FINDERS):
                self._searched[folder.resolve()] += 1
            else:
                self._listed.add(folder)
        elif event == "subprocess.Popen":
            self._note_command(details[1], folder=_make_absolute(details[2] or "."))
        elif event == "os.system":
            self._note_command(details, folder=Path.cwd())

    def _note_opening(self, file: Path, flags: int) -> None:
        if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self._read.add(file)
        elif file not in self._written:
            self._written.add(file)
            self._rewritten.update({file} & self._read)

    def _note_command(self, argv: Iterable[Any], folder: Path) -> None:
        for argument in map(os.fsdecode, argv):
            self._named.update(_make_absolute(folder / word) for word in (argument, *_SHELL_WORD.findall(argument)))

    def add_trace(self) -> bool:
        """Add what the trace saw, and tell whether it saw everything."""
        calls, listings = self._trace.take_calls(), Counter[Path]()
        for call in (call for call in calls if call.path):
            if call.flags & os.O_DIRECTORY:
                listings[Path(call.path).resolve()] += 1
            else:
                self._note_opening(_make_absolute(call.path), call.flags)
        self._listed.update(listings - self._searched)
        return self._trace.is_on and all(call.path for call in calls)

    def conclude(self, near: set[Path]) -> tuple[Fingerprint, VariablesRead]:
        """Return what the build depends on. `near` holds the folders of the recipe and of the suite's files for it."""
        # These are copies, since what follows reads and lists too.
        opened, listed, looked_at = set(self._read), set(self._listed), self._looked_at - self._written
        modules = {name: sys.modules[name] for name in sys.modules.keys() - self._modules_before}
        named = self._named.union(_find_checkpoints_named_in(IMPORTER.loaded.files)) - self._written
        read = {*(Path(find_source(str(file))) for file in opened | looked_at), *filter(os.path.isfile, named)}
        files = {file for file in read if self._is_an_input(file, near) and not os.path.isdir(file)}  # noqa: PTH112
        sources = [get_attribute(module, "__file__") or "" for module in modules.values()]
        values = map(_make_absolute, self._variables.list_values())
        files |= {file for file in (*map(Path, sources), *read.intersection(values)) if _is_users_file(file)}
        folders = [folder for folder in listed if self._is_an_input(folder, near) and folder.is_dir()]
        providers = metadata.packages_distributions()
        tops = {*modules, *(match[1] for file in opened if (match := _LIBRARY.search(str(file))))}
        libraries = {library for name in tops for library in providers.get(name, ())}
        entries = [x for x in looked_at if self._is_an_input(x, near) and x.is_symlink()]
        entries += [x for x in looked_at if _is_users(x) and not near.isdisjoint(x.parents) and x.is_dir()]
        fingerprint = Fingerprint.take(sorted(files), libraries, folders, entries) | IMPORTER.loaded
        # The digests are taken only now, so they say nothing of a file that something else has changed since.
        arrivals = {file for folder in folders if self._is_new(folder) for file in folder.glob("[!.]*")}
        changed = [file for file in (files | arrivals) - self._written if file.is_file() and self._is_new(file)]
        fingerprint |= Fingerprint(dict.fromkeys(map(str, changed), f"changed after {self._started}"))
        return fingerprint, self._variables.conclude(list(filter(os.path.isfile, fingerprint.files)))

    def _is_new(self, path: Path) -> bool:
        """Tell whether it has changed since the build began. A new hard link to a file is no change."""
        status = path.stat()
        changed = status.st_mtime_ns if path.is_file() and status.st_nlink > 1 else status.st_ctime_ns
        return max(changed, path.lstat().st_ctime_ns if path.is_symlink() else 0) >= self._started

    def _is_an_input(self, path: Path, near: set[Path]) -> bool:
        """Tell inputs from what also lies further away: the system's files, hidden caches and scratch files."""
        if not _is_users(path):
            return False
        if any(map(path.is_relative_to, near)):
            return True
        if (path in self._written and path not in self._rewritten) or not os.path.isdir(path.parent):  # noqa: PTH112
            return False
        if path.suffix in (*_CHECKPOINTS, ".npy", ".npz") and "snapshots" not in path.parts:  # The hub's never change.
            return True
        shared = max(len(Path(os.path.commonpath([path, folder])).parts) for folder in near)
        is_hidden = any(part.startswith(".") for part in path.parts[shared:])
        return not (is_hidden or _SYSTEM.match(f"{path}/") or any(map(path.is_relative_to, _PYTHONS_OWN)))


def _make_absolute(path: Any) -> Path:
    return Path(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100 (links must stay links, since they can be moved)


def _is_users(path: Path) -> bool:
    return not (is_installed(str(path)) or any(map(path.is_relative_to, (get_cache_folder(), _OUR_PACKAGE))))


def _is_users_file(path: Path) -> bool:
    return path.is_absolute() and _is_users(path) and path.is_file()


def _find_checkpoints_named_in(sources: Iterable[str]) -> Iterator[Path]:
    for source in filter(Path.is_file, map(Path, sources)):
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.endswith(_CHECKPOINTS):
                yield from (_make_absolute(node.value), _make_absolute(source.parent / node.value))


class Order(NamedTuple):
    function: str
    args: dict[str, Any]
    folder: str
    named: list[str]  # These are the recipe's file, and those that the suite names for it.
    run_id: str | None  # Unless all reads are seen, the model serves only this run. None means that `files` has them.


def _to_argument(value: Any) -> Any:
    if isinstance(value, dict) and BUILT in value:
        return Path(value[BUILT])
    return [_to_argument(item) for item in value] if isinstance(value, list) else value


def _run(order: Order) -> dict[str, Any]:
    folder, home, watch = Path(order.folder), user_code.get_file(order.function).parent, RecipeWatch()
    faulthandler.enable()
    user_code.load_object(order.function)
    os.chdir(home)
    returned = user_code.call(order.function, folder, **{name: _to_argument(x) for name, x in order.args.items()})
    model = (folder / returned).resolve() if isinstance(returned, str | Path) else None
    if model is None or not model.exists() or not model.is_relative_to(folder.resolve()):
        raise CaseError("load", f"{order.function} must return the path of a model in `folder`, not {returned!r}")
    is_complete, parents = watch.add_trace(), [Path(path).parent for path in order.named]
    fingerprint, variables = watch.conclude(near={*parents, *(parent.resolve() for parent in parents)})
    return {
        "model": str(model.relative_to(folder.resolve())),
        "fingerprint": dataclasses.asdict(fingerprint),
        "places": Places.around(home),
        "variables": variables,
        "only_for_run": None if is_complete else order.run_id,
    }


def main() -> None:
    block_openvino_telemetry()
    order = Order(*json.load(sys.stdin))
    os.environ["ORCHESTRATOR_CACHE"] = str(get_cache_folder())  # It may be relative to the folder that this leaves.
    try:
        receipt = _run(order)
    except BaseException as error:
        traceback.print_exception(error)
        failure = f"the build {order.function} failed: {find_shortage(error) or describe(error)}"
        receipt = {"error": str(error) if isinstance(error, CaseError) else failure}
    Path(order.folder, RECEIPT).write_text(json.dumps(receipt), encoding="utf-8")
    os._exit(0)  # A thread that the function left running must not hold it up.


if __name__ == "__main__":
    main()
