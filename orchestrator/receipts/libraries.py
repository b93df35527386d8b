"""A library is known by what its installer recorded of its files, and by the content of any that was edited since.

Its version would not do, since a wheel can be built again, and reading all of PyTorch would take seconds.
"""

import contextlib
import functools
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.system.fingerprint import ABSENT, hash_contents, hash_facts, read_stamp
from orchestrator.system.folder_walk import walk_following_links

OUR_PACKAGE = str(Path(__file__).parent.parent)
NATIVE_CODE = re.compile(r"\.(so|dylib)(\.\d+)*$")
_IN_A_SITE = re.compile(r"(.*?/(?:site|dist)-packages)(?:/([^/]+)|$)")
_METADATA = (".dist-info", ".egg-info")
_POINTERS = re.compile(r".*\.(pth|egg-link)|__editable__.*\.py")
_RECORDED = re.compile(r"^(([^/,\n]+)[^,\n]*),(sha256=[\w-]+)", re.MULTILINE)


class _Installed(NamedTuple):
    digests: dict[str, str]  # These are by the paths from the site.
    at: int
    is_local: bool  # It came from a wheel or a folder on this machine.


def find_library(path: str) -> tuple[str, str] | None:
    """Return the site that a path lies in, and the package or the module there, which may be none."""
    if not (match := "-packages" in path and _IN_A_SITE.match(path)):
        return ("", OUR_PACKAGE) if path.startswith(f"{OUR_PACKAGE}/") else None
    top = match[2] or ""
    is_about_others = not top or top == "__pycache__" or top.endswith(_METADATA) or _POINTERS.fullmatch(top)
    return match[1], "" if is_about_others else match[0]


def describe_site(site: str) -> str:
    """Digest what is installed there. An editable project's version says nothing, since its code counts by content."""
    facts = []
    for name in _list_names(site):
        if name.endswith(_METADATA) and _read_origin(Path(site, name)).get("dir_info", {}).get("editable"):
            facts.append(name.partition("-")[0] + hash_contents(Path(site, name, "entry_points.txt")))
        elif not (name == "__pycache__" or _POINTERS.fullmatch(name)):
            facts.append(name)
    return hash_facts(facts) if facts else ABSENT


def read_pointers() -> list[str]:
    """Return the texts that lead this Python to editable projects."""
    sites = dict.fromkeys(entry for entry in sys.path if _IN_A_SITE.fullmatch(entry))
    files = (Path(site, name) for site in sites for name in _list_names(site) if _POINTERS.fullmatch(name))
    return [file.read_text("utf-8", "replace") for file in files if file.is_file()]


def describe_library(path: str) -> str:
    site, _, top = path.rpartition("/")
    installed, facts = _index_site(site, read_stamp(site)).get(top, []), {}
    for file in _walk(path):
        name, stamp = file[len(site) + 1 :], read_stamp(file)
        recorded = (x.digests[name] for x in installed if stamp and name in x.digests and stamp[-2] <= x.at)
        facts[name] = next(recorded, None) or hash_contents(file)
    return hash_facts(facts) if facts else ABSENT


def is_users_own(library: str) -> bool:
    """Tell whether a library is likely the user's own work, of whose native code nothing is known."""
    site, _, top = library.rpartition("/")
    return any(each.is_local for each in _index_site(site, read_stamp(site)).get(top, ()))


def _walk(path: str) -> Iterator[str]:
    if not Path(path).is_dir():
        yield from [path] if read_stamp(path) else []
    for parent, folders, names in walk_following_links(path):
        folders[:] = [name for name in folders if name != "__pycache__"]
        yield from (f"{parent}/{name}" for name in names)


@functools.lru_cache(maxsize=8)
def _index_site(site: str, _stamp: object) -> dict[str, list[_Installed]]:
    """Map each package or module to what its installers recorded of it."""
    index = defaultdict(list)
    for folder in (Path(site, name) for name in _list_names(site) if name.endswith(".dist-info")):
        with contextlib.suppress(OSError):
            record, by_top = folder / "RECORD", defaultdict[str, dict[str, str]](dict)
            for name, top, digest in _RECORDED.findall(record.read_text("utf-8", "replace")):
                by_top[top][name] = digest
            is_local = str(_read_origin(folder).get("url")).startswith("file:")
            for top, digests in by_top.items():
                index[top].append(_Installed(digests, record.stat().st_mtime_ns, is_local))
    return index


def _read_origin(metadata: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((metadata / "direct_url.json").read_bytes()))
    return {}


def _list_names(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return sorted(os.listdir(folder))  # noqa: PTH208
    return []
