"""An environment of pinned packages is made once, by uv."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.parse
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from orchestrator.common.errors import CaseError, UnavailableError, import_library
from orchestrator.common.masking import mask
from orchestrator.common.wording import listing
from orchestrator.plan.side_keys import find_local_path
from orchestrator.system.cache import fill_once, get_cache_folder
from orchestrator.system.fingerprint import hash_contents, hash_facts
from orchestrator.system.folder_walk import walk_following_links

_LAST_WORDS = 3000
_CHECKED = "checked"  # A folder with this in its key was held against the requirements, which uv may overrule.
# uv's words for what another machine, with another platform, index or network, may have. All else is a mistake.
_ABSENT_HERE = re.compile(
    r"there (is|are) no versions? of|not found in the (package registry|provided package locations|cache)"
    r"|no (usable )?wheels|incompatible with the current platform|does not satisfy Python|only \S+ is available"
    r"|only the following versions|No (interpreter|download) found|Failed to fetch|Failed to download (?!and build)"
    r"|network (was|connectivity is) disabled",
    re.IGNORECASE,
)
_BROKEN = re.compile(r"Failed to (download and )?build|build backend|Failed to parse", re.IGNORECASE)
_FILE_URL = re.compile(r"file://(/[^\s#]+)")
_MADE_AT_THE_TOP = "build", "dist", "reports"
_MARKS_OF_A_MADE_FOLDER = "pyvenv.cfg", "PKG-INFO", "CACHEDIR.TAG", "journal.jsonl"
_RUN_OF_A_HISTORY = "[0-9]" * 8 + "T" + "[0-9]" * 6 + "Z-*.json"


def make_environment(packages: list[str], python: str | None) -> str:
    """Make the environment unless it is cached, and return its interpreter."""
    base = shutil.which(python or sys.executable)
    identity = [os.path.realpath(base), hash_contents(base)] if base else python
    contents = {each: hash_local_package(each) for each in packages}
    folder = get_cache_folder() / "environments" / hash_facts([contents, identity, _CHECKED])
    interpreter = folder / "bin/python"
    if interpreter.is_symlink() and not interpreter.exists():  # The Python that it was made on has gone.
        shutil.rmtree(folder, ignore_errors=True)

    def fill(partial: Path) -> None:
        _run_uv(packages, "venv", "--relocatable", "--no-project", "--python", base or str(python), str(partial))
        with tempfile.TemporaryDirectory() as copies:
            requirements = [_copy_project(each, Path(copies, str(i))) for i, each in enumerate(packages)]
            _run_uv(packages, "pip", "install", "--python", str(partial / "bin/python"), "--", *requirements, "numpy")
        if unmet := list_unmet(packages, partial):
            advice = "look for `override-dependencies` or `exclude-dependencies` in your uv.toml"
            wrong = "; ".join(unmet[:5])
            raise CaseError("load", f"an environment of {listing(packages)} came out wrong: {wrong}; {advice}")

    fill_once(folder, fill)
    return str(interpreter)


def _run_uv(packages: list[str], *words: str) -> None:
    """Run uv with no project and no UV_OVERRIDE, which could overrule a pin. Its settings' paths start from here."""
    argv = [import_library("uv").find_uv_bin(), "--project", "/", "--color", "never", "--no-progress", *words]
    variables = {name: value for name, value in os.environ.items() if name != "UV_OVERRIDE"}
    done = subprocess.run(argv, env=variables, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        last_words = mask(done.stderr).strip()[-_LAST_WORDS:]
        text = f"an environment of {listing(packages)} can't be made; uv says:\n{last_words}"
        said = " ".join(done.stderr.replace("│", " ").split())  # uv wraps its lines.
        is_absent = _ABSENT_HERE.search(said) and not _BROKEN.search(said)
        raise UnavailableError(text) if is_absent else CaseError("load", text)


def list_names(packages: list[str]) -> list[str]:
    """List the packages that are asked for by name."""
    return [match[0] for each in packages if not find_local_path(each) and (match := re.match(r"[\w.-]+", each))]


def list_unmet(packages: list[str], environment: Path) -> list[str]:
    """Describe each requirement that the environment doesn't meet: the suite's, and those of what they brought."""
    folders = list(map(str, environment.glob("lib/*/site-packages")))
    installed = {canonicalize_name(each.name): each for each in metadata.distributions(path=folders)}
    markers = _read_markers(environment)
    unmet, seen = [], set[tuple[str, str]]()
    named = [requirement for text in packages if not find_local_path(text) and (requirement := _parse(text))]
    waiting = [(each, "") for each in named]
    by_place = [each for each in installed.values() if _is_from_a_place(each)]
    if len(by_place) < len(places := {text for text in packages if find_local_path(text)}):
        unmet.append(f"only {len(by_place)} of its {len(places)} wheels and projects were installed")
    waiting += [(Requirement(each.name), "") for each in by_place]
    while waiting:
        requirement, extra = waiting.pop()
        if requirement.marker and not requirement.marker.evaluate(markers | {"extra": extra}):
            continue
        found = installed.get(name := canonicalize_name(requirement.name))
        if found is None or not _meets(found, requirement):
            unmet.append(f"{requirement} is required, and {found.version if found else 'none'} was installed")
            continue
        for wanted in ("", *requirement.extras):
            if (name, wanted) not in seen:
                seen.add((name, wanted))
                waiting += [(each, wanted) for each in map(_parse, found.requires or ()) if each]
    return list(dict.fromkeys(unmet))


def _parse(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:  # A bare URL names no package.
        return None


def _is_from_a_place(distribution: metadata.Distribution) -> bool:
    """Tell whether it came from a path or a URL, rather than from an index."""
    return distribution.read_text("direct_url.json") is not None


def _meets(distribution: metadata.Distribution, requirement: Requirement) -> bool:
    if requirement.url:
        return _is_from_a_place(distribution)
    try:
        return requirement.specifier.contains(distribution.version, prereleases=True)
    except InvalidVersion:
        return not requirement.specifier


def _read_markers(environment: Path) -> dict[str, str]:
    """Return the markers that differ from ours. The environment is on this machine, so those are its Python's."""
    stated = re.search(r"(?m)^version_info = ((\d+\.\d+)[.\d]*)", (environment / "pyvenv.cfg").read_text("utf-8"))
    return {"python_full_version": stated[1].rstrip("."), "python_version": stated[2]} if stated else {}


def _find_path(requirement: str) -> Path | None:
    path = urllib.parse.unquote(url[1]) if (url := _FILE_URL.search(requirement)) else find_local_path(requirement)
    return Path(path) if path else None


def _list_sources(project: Path) -> Iterator[Path]:
    """Yield a project's files, from its folder, without what builds and runs have left in it."""
    for parent, folders, names in walk_following_links(project):
        folders[:] = [name for name in folders if not _is_made(Path(parent, name), project)]
        yield from (Path(parent, name).relative_to(project) for name in names if Path(parent, name).is_file())


def _is_made(folder: Path, project: Path) -> bool:
    if (folder / "__init__.py").exists():
        return False
    return (
        folder.name.startswith((".", "__pycache__"))
        or (folder.parent == project and folder.name in _MADE_AT_THE_TOP)
        or any((folder / mark).exists() for mark in _MARKS_OF_A_MADE_FOLDER)
        or all((folder / report).exists() for report in ("summary.html", "results.json"))
        or any(folder.glob(_RUN_OF_A_HISTORY))
    )


def hash_local_package(requirement: str) -> str | None:
    if (path := _find_path(requirement)) is None or not path.is_dir():
        return hash_contents(path) if path else None
    return hash_facts({str(name): hash_contents(path / name) for name in _list_sources(path)})


def _copy_project(requirement: str, copy: Path) -> str:
    """Return the requirement of a clean copy, since setuptools would install what an earlier build left behind."""
    if (project := _find_path(requirement)) is None or not project.is_dir():
        return requirement
    for name in _list_sources(project):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(project / name, copy / name)
    if (project / ".git").is_dir():  # Its version may come from a tag.
        (copy / ".git").symlink_to(project / ".git")
    if path := find_local_path(requirement):
        return str(copy) + requirement.removeprefix(path)
    return _FILE_URL.sub(copy.as_uri(), requirement)
