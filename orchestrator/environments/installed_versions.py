"""What was installed is held against what was required, since an installer's own settings may overrule a pin."""

import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from orchestrator.plan.side_keys import find_local_path


def list_unmet(packages: list[str], environment: Path) -> list[str]:
    """Describe each requirement that the environment doesn't meet: the suite's, and those of what they brought."""
    folders = map(str, environment.glob("lib/*/site-packages"))
    installed = {canonicalize_name(each.name): each for each in metadata.distributions(path=list(folders))}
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
                waiting += [(each, wanted) for each in _parse_requirements(found)]
    return list(dict.fromkeys(unmet))


def _parse(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:  # A bare URL names no package.
        return None


def _parse_requirements(distribution: metadata.Distribution) -> Iterator[Requirement]:
    return filter(None, map(_parse, distribution.requires or ()))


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
