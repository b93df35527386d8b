"""Learns what goes into a build by watching its process: modules, libraries, files and folders' listings."""

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from orchestrator.system.cache import get_cache_folder
from orchestrator.system.fingerprint import Fingerprint
from orchestrator.user_code.imports import IMPORTER
from orchestrator.user_code.packages import is_installed

_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/run", "/bin", "/lib", "/usr/bin", "/usr/lib", "/usr/share")
_MODULE_FINDERS = ("importlib", "_frozen_importlib", "pkgutil", "pkg_resources")
_READ_NATIVELY = (".safetensors", ".onnx", ".pt", ".pth", ".ckpt", ".bin", ".h5", ".keras", ".pb", ".tflite", ".gguf")
_OUR_PACKAGE = Path(__file__).parent.parent  # Exporters read the sources on the stack, and ours may be a checkout.
_SHELL_WORD = re.compile(r"""[^\s'"=<>|;&]+""")


class RecipeWatch:
    """Native code opens files unseen, so those that a command line or the recipe's text names count as read."""

    def __init__(self) -> None:
        self._read: set[Path] = set()  # Since they were last written, if ever.
        self._written: set[Path] = set()
        self._listed: set[Path] = set()
        self._modules_before = set(sys.modules)
        sys.addaudithook(self._hear)

    def _hear(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(details[0], int):
            self._note_opening(_absolute(details[0]), flags=details[2])
        elif event in ("os.listdir", "os.scandir") and not isinstance(details[0], int):
            if not sys._getframe(1).f_globals.get("__name__", "").startswith(_MODULE_FINDERS):
                self._listed.add(_absolute(details[0] or "."))
        elif event == "subprocess.Popen":
            self._note_command(details[1], folder=_absolute(details[2] or "."))
        elif event == "os.system":
            self._note_command(details, folder=Path.cwd())

    def _note_opening(self, file: Path, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_CREAT):
            self._written.add(file)
            self._read.discard(file)
        else:
            self._read.add(file)

    def _note_command(self, argv: Iterable[Any], folder: Path) -> None:
        for argument in map(os.fsdecode, argv):
            self._read.update(_absolute(folder / word) for word in (argument, *_SHELL_WORD.findall(argument)))

    def fingerprint(self, near: set[Path]) -> Fingerprint:
        """`near` holds the folders of the recipe and of the files that the suite names for it."""
        opened, listed = set(self._read), set(self._listed)  # What follows reads and lists too.
        modules = {name: sys.modules[name] for name in sys.modules.keys() - self._modules_before}
        sources = (Path(getattr(module, "__dict__", {}).get("__file__") or "") for module in modules.values())
        read = opened | (set(_checkpoints_named_in(IMPORTER.loaded.files)) - self._written)
        files = [file for file in read if file.suffix != ".pyc" and self._is_an_input(file, near)]
        files += [file for file in sources if file.is_absolute() and _is_the_users(file)]
        folders = [folder for folder in listed if self._is_an_input(folder, near)]
        providers = metadata.packages_distributions()
        libraries = {library for name in modules for library in providers.get(name, ())}
        watched = Fingerprint.of(filter(os.path.isfile, files), libraries, listings=filter(os.path.isdir, folders))
        return watched | IMPORTER.loaded

    def _is_an_input(self, path: Path, near: set[Path]) -> bool:
        """Further away lie also the system's files, libraries' hidden caches and the recipe's scratch files."""
        if any(map(path.is_relative_to, near)):
            return _is_the_users(path)
        is_the_systems = any(map(path.is_relative_to, (*_SYSTEM_FOLDERS, str(Path(sys.executable).parent))))
        is_hidden = any(part.startswith(".") for part in path.parts)
        return _is_the_users(path) and not (is_the_systems or is_hidden or path in self._written)


def _absolute(path: Any) -> Path:
    return Path(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100 (links must stay links, since they can be moved)


def _is_the_users(path: Path) -> bool:
    return not (is_installed(str(path)) or path.is_relative_to(get_cache_folder()) or path.is_relative_to(_OUR_PACKAGE))


def _checkpoints_named_in(sources: Iterable[str]) -> Iterator[Path]:
    for source in filter(Path.is_file, map(Path, sources)):
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.endswith(_READ_NATIVELY):
                yield from (_absolute(node.value), _absolute(source.parent / node.value))
