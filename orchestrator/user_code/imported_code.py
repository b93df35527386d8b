"""The user's modules that a Python file imports, directly or not, are part of what its cases depend on.

Imports that only stand in the text count too. Otherwise the answer would depend on which cases a worker ran before.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from orchestrator.system.fingerprint import Fingerprint, hash_facts
from orchestrator.user_code.packages import NEVER_THE_USERS, is_installed, resolve_on

# Parsing the sources of a large checkout would take many seconds.
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+(\.*)([\w.]*)[ \t]+)?import[ \t]*(\([^)]*\)|[ \t].*)", re.MULTILINE)


class ImportedCode(NamedTuple):
    files: dict[str, str]  # The file and each of its modules → the digest of its content.
    digest: str  # It covers the modules alone, is the same in every checkout, and is empty if there are none.


def find_imported_code(
    file: str, loaded: Iterable[str], heard: Mapping[str, set[str]], path: Sequence[str]
) -> ImportedCode:
    """Follow the imports of a file and of the modules `loaded` for it. `heard` has what each really imported."""
    found, waiting = set[str](), [file, *loaded]
    find_files = functools.cache(functools.partial(_find_files, path=path))
    while waiting:
        if (module := waiting.pop()) not in found and (module == file or not is_installed(module)):
            found.add(module)
            waiting += heard.get(module, ())
            waiting += [each for name, package in _scan_imports(module) for each in find_files(name, package)]
    files = Fingerprint.take(sorted(found)).files
    modules = sorted(digest for module, digest in files.items() if module != file)
    return ImportedCode(files, hash_facts(modules) if modules else "")


def _scan_imports(file: str) -> Iterator[tuple[str, str]]:
    """Yield each dotted name that the text imports, with the folder that it is relative to, if it is."""
    is_source = file.endswith(".py") and Path(file).is_file()
    for dots, module, names in _IMPORT.findall(Path(file).read_text("utf-8", "replace") if is_source else ""):
        package = str(Path(file).parents[len(dots) - 1]) if 0 < len(dots) <= len(Path(file).parents) else ""
        for name in re.findall(r"[\w.*]+", re.sub(r"#.*|\bas\s+\w+", "", names)):
            yield f"{module}.{name}".strip("."), package


def _find_files(name: str, package: str, path: Sequence[str]) -> list[str]:
    """Return the user's files that importing a dotted name would run."""
    top, *below = name.split(".")
    if not package and top in NEVER_THE_USERS:
        return []
    spec, files = PathFinder.find_spec(top, [package]) if package else resolve_on(top, path), []
    while spec and not (spec.origin and is_installed(spec.origin)):
        files += [spec.origin] if spec.has_location and spec.origin else []
        spec = PathFinder.find_spec(below.pop(0), list(spec.submodule_search_locations or ())) if below else None
    return files
