"""Find the file that `SUITE` means."""

import os
import re
from pathlib import Path

from orchestrator.common.errors import UsageError
from orchestrator.common.wording import suggest

_FILE_NAMES = ("suite.yaml", "suite.yml")


def find_shipped_suites() -> Path:
    """Look inside the package once it is installed, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / "suites" if (package / "suites").is_dir() else package.parent / "suites"


def find_suite(name: str) -> Path:
    roots = [Path("suites"), find_shipped_suites()]
    candidates = [Path(name), *(Path(name, file) for file in _FILE_NAMES)]
    for root in roots:
        candidates += [*(root / name / file for file in _FILE_NAMES), root / f"{name}.yaml", root / f"{name}.yml"]
    for candidate in candidates:
        if os.path.isfile(candidate):  # noqa: PTH113 (it doesn't raise on a name that is too long)
            return candidate.absolute()
    if os.path.isdir(name):  # noqa: PTH112
        raise UsageError(f"the folder {name} holds no suite.yaml")
    known = [
        each.stem for root in roots if root.is_dir() for each in root.iterdir() if not each.name.startswith((".", "_"))
    ]
    if "/" in name or name.lower().endswith((".yaml", ".yml")):
        raise UsageError(f"no such file: {name}")
    raise UsageError(f"no suite {name!r}; {suggest(name, sorted(known))}")


def derive_name(path: Path) -> str:
    return (path.resolve().parent.name if path.name.lower() in _FILE_NAMES else path.stem) or "suite"


def guess_name(path: Path) -> str:
    """Guess the name of a suite that may be too broken to load, to find the reports of its last good run."""
    with path.open("rb") as file:
        match = re.search(rb"""^(?:\xef\xbb\xbf)?name: *["']?(.+?)["']?\s*(?: #.*)?$""", file.read(2**24), re.MULTILINE)
    return match[1].decode(errors="replace") if match else derive_name(path)
