"""An environment of pinned packages is made once, by uv."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from orchestrator.common.errors import CaseError, UnavailableError, import_library
from orchestrator.common.wording import listing
from orchestrator.environments import installed_versions, local_packages
from orchestrator.plan.side_keys import find_local_path
from orchestrator.system.cache import fill_once, get_cache_folder
from orchestrator.system.fingerprint import hash_contents, hash_facts

_LAST_WORDS = 3000
_CHECKED = "checked"  # In a folder's key: its versions were held against the requirements.
# uv's words for what another machine, with another platform, index or network, may have. All else is a mistake.
_ABSENT_HERE = re.compile(
    r"there (is|are) no versions? of|not found in the (package registry|provided package locations|cache)"
    r"|no (usable )?wheels|incompatible with the current platform|does not satisfy Python|only \S+ is available"
    r"|only the following versions|No (interpreter|download) found|Failed to fetch|Failed to download (?!and build)"
    r"|network (was|connectivity is) disabled",
    re.IGNORECASE,
)
_BROKEN = re.compile(r"Failed to (download and )?build|build backend|Failed to parse", re.IGNORECASE)


def make_environment(packages: list[str], python: str | None) -> str:
    """Make the environment unless it is cached, and return its interpreter."""
    base = shutil.which(python or sys.executable)
    identity = [os.path.realpath(base), hash_contents(base)] if base else python
    contents = {each: local_packages.hash_local_package(each) for each in packages}
    folder = get_cache_folder() / "environments" / hash_facts([contents, identity, _CHECKED])
    interpreter = folder / "bin/python"
    if interpreter.is_symlink() and not interpreter.exists():  # The Python that it was made on has gone.
        shutil.rmtree(folder, ignore_errors=True)

    def fill(partial: Path) -> None:
        _run_uv(packages, "venv", "--relocatable", "--no-project", "--python", base or str(python), str(partial))
        with local_packages.copy_projects(packages) as requirements:
            _run_uv(packages, "pip", "install", "--python", str(partial / "bin/python"), "--", *requirements, "numpy")
        if unmet := installed_versions.list_unmet(packages, partial):
            advice = "look for `override-dependencies` or `exclude-dependencies` in your uv.toml"
            raise CaseError(
                "load", f"an environment of {listing(packages)} came out wrong: {'; '.join(unmet[:5])}; {advice}"
            )

    fill_once(folder, fill)
    return str(interpreter)


def _run_uv(packages: list[str], *words: str) -> None:
    """Run uv outside any project, and without UV_OVERRIDE: either could overrule a pin."""
    argv = [import_library("uv").find_uv_bin(), "--color", "never", "--no-progress", *words]
    variables = {name: value for name, value in os.environ.items() if name != "UV_OVERRIDE"}
    done = subprocess.run(argv, cwd="/", env=variables, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        text = f"an environment of {listing(packages)} can't be made; uv says:\n{done.stderr.strip()[-_LAST_WORDS:]}"
        said = " ".join(done.stderr.replace("│", " ").split())  # uv wraps its lines.
        raise (
            UnavailableError(text)
            if _ABSENT_HERE.search(said) and not _BROKEN.search(said)
            else CaseError("load", text)
        )


def list_names(packages: list[str]) -> list[str]:
    """List the packages that are asked for by name."""
    return [match[0] for each in packages if not find_local_path(each) and (match := re.match(r"[\w.-]+", each))]
