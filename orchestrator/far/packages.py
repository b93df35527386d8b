"""Environments of pinned packages, which uv makes once."""

import os
import re
import shutil
import subprocess
import sys
import urllib.parse
from pathlib import Path

from orchestrator.data.cache import cache_folder, fill_once
from orchestrator.errors import UnavailableError, library
from orchestrator.fingerprint import content_digest, digest_of
from orchestrator.plan.environment_keys import local_path
from orchestrator.wording import listing

_LAST_WORDS = 3000
_failures: dict[Path, str] = {}  # So that a thousand cases don't each ask the index again.


def python_with(packages: list[str], python: str | None) -> str:
    """The interpreter of that environment."""
    base = shutil.which(python or sys.executable)
    local = [content_digest(path) for path in map(_file_named, packages) if path]
    folder = cache_folder() / "environments" / digest_of([sorted(packages), sorted(local), _identity(base) or python])
    interpreter = folder / "bin/python"
    if interpreter.is_symlink() and not interpreter.exists():  # The Python that it was made on has gone.
        shutil.rmtree(folder, ignore_errors=True)
    if folder in _failures:
        raise UnavailableError(_failures[folder])

    # uv keeps its build of a project until pyproject.toml changes, whatever happens to the code.
    fresh = ["--refresh"] if local else []

    def fill(partial: Path) -> None:
        for words in (
            ["venv", "--relocatable", "--no-project", "--python", base or str(python), str(partial)],
            ["pip", "install", "--python", str(partial / "bin/python"), *fresh, "--", *packages, "numpy"],
        ):
            argv = [library("uv").find_uv_bin(), "--color", "never", "--no-progress", *words]
            # Outside any project, whose settings for uv could override a pin.
            done = subprocess.run(argv, cwd="/", capture_output=True, text=True, errors="replace", check=False)
            if done.returncode:
                said = done.stderr.strip()[-_LAST_WORDS:]
                _failures[folder] = f"an environment of {listing(packages)} can't be made; uv says:\n{said}"
                raise UnavailableError(_failures[folder])

    fill_once(folder, fill)
    return str(interpreter)


def _identity(interpreter: str | None) -> list[str] | None:
    return [os.path.realpath(interpreter), content_digest(interpreter)] if interpreter else None


def _file_named(requirement: str) -> str | None:
    url = re.search(r"file://(/[^\s#]+)", requirement)
    return urllib.parse.unquote(url[1]) if url else local_path(requirement)


def names_in(packages: list[str]) -> list[str]:
    """Of those that are asked for by name."""
    return [match[0] for each in packages if not local_path(each) and (match := re.match(r"[\w.-]+", each))]
