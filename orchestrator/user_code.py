"""Loads `file.py:name`. Each folder's files import their own neighbours, though another's have the same names."""

import functools
import hashlib
import importlib.util
import sys
import types
from pathlib import Path
from typing import Any

from orchestrator.errors import CaseError, describe
from orchestrator.wording import suggest


def is_code(reference: str) -> bool:
    """Whether this reads `file.py:name`."""
    file, _, name = reference.rpartition(":")
    return file.lower().endswith(".py") and name.isidentifier()


def file_of(reference: str) -> Path:
    return Path(reference.rpartition(":")[0] if is_code(reference) else reference)


def load_object(reference: str) -> Any:
    path, name = file_of(reference).absolute(), reference.rpartition(":")[2]
    if not path.is_file():
        raise CaseError("load", f"no such file: {path}")
    enter_folder(path.parent)
    module = _import_file(path)
    if not hasattr(module, name):
        public = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise CaseError("load", f"{path} has no {name!r}; {suggest(name, public)}")
    return getattr(module, name)


@functools.cache
def _import_file(path: Path) -> types.ModuleType:
    if getattr(known := sys.modules.get(path.stem), "__file__", None) == str(path) and known:
        return known  # A neighbour imported it.
    # Under its own name if that is free, so that a spawned process can import it too.
    spec = importlib.util.find_spec(path.stem) if path.stem.isidentifier() and not known else None
    is_free = spec is not None and spec.origin == str(path)
    module = types.ModuleType(path.stem if is_free else f"suite_code_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        # Compiled afresh: cached bytecode misses an edit made within a second that keeps the file's size.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[module.__name__]
        raise CaseError("load", f"{path} can't be imported: {describe(error)}") from error
    return module


class _Folders:
    """Without this, `old/model.py` and `new/model.py` would share one `layers`, and so always agree."""

    def __init__(self) -> None:
        self._current: Path | None = None
        self._names: dict[Path, set[str]] = {}  # What can be imported from each.
        self._clashing: set[str] = set()
        self._set_aside: dict[Path, dict[str, types.ModuleType]] = {}

    def enter(self, folder: Path) -> None:
        """Call it before any code from `folder` runs."""
        if folder == self._current:
            return
        if folder not in self._names:
            own = {each.stem for each in folder.iterdir() if each.suffix == ".py" or not each.suffix}
            self._clashing |= own & set().union(*self._names.values())
            self._names[folder] = own
        for name in (
            [name for name in sys.modules if name.partition(".")[0] in self._clashing] if self._clashing else ()
        ):
            if (home := self._home_of(name)) not in (None, folder) and name.partition(".")[0] in self._names[folder]:
                self._set_aside.setdefault(home or folder, {})[name] = sys.modules.pop(name)
        sys.modules.update(self._set_aside.pop(folder, {}))
        # After the installed packages, which a neighbour called `onnx.py` must not hide; before the other folders.
        folders = [str(each) for each in sorted(self._names, key=lambda each: each != folder)]
        sys.path[:] = [entry for entry in sys.path if entry not in folders] + folders
        self._current = folder

    def _home_of(self, name: str) -> Path | None:
        attributes, top = getattr(sys.modules[name], "__dict__", {}), name.partition(".")[0]
        # A namespace package has no file. Its `_path` is read as it is: iterating would look its parent up again.
        place = attributes.get("__file__") or next(iter(getattr(attributes.get("__path__"), "_path", ())), None)
        homes = (
            each
            for each in self._names
            if place and (place == f"{each / top}.py" or Path(place).is_relative_to(each / top))
        )
        return next(homes, None)


enter_folder = _Folders().enter
