"""A fact is one aspect of one path, as a text that is the same in every checkout."""

import contextlib
import os
import re
import stat
import time
from collections.abc import Collection

from orchestrator.receipts.hearing import describe_link
from orchestrator.receipts.libraries import describe_library, describe_site
from orchestrator.records.inventory import Aspect
from orchestrator.system.cache import get_cache_folder, mark_as_used
from orchestrator.system.fingerprint import ABSENT, hash_contents, hash_facts, read_stamp

FOLDER = "folder"
_LARGE_BYTES = 2**25
_LONGEST_TICK = 2 * 10**9  # A file that is younger than this may change again with no new stamp.


def describe(aspect: Aspect, path: str, sought_modules: Collection[str] = ()) -> str:
    match aspect:
        case "content":
            return _describe_content(path)
        case "names":
            return hash_facts(_list_entries(path))
        case "link":
            return describe_link(path)
        case "time":
            return str((read_stamp(path) or ())[2:4])  # With its size.
        case "modules" if os.path.isfile(path):  # noqa: PTH113 (it is an archive)
            return _describe_content(path)
        case "modules":
            return hash_facts([each for each in _list_entries(path) if _is_a_module(*each, sought_modules)])
        case "library":
            return describe_library(path)
        case "site":
            return describe_site(path)


def _list_entries(folder: str) -> list[tuple[str, bool]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return sorted((entry.name, entry.is_dir()) for entry in entries if entry.name != "__pycache__")
    return []


def _is_a_module(name: str, is_a_folder: bool, sought: Collection[str]) -> bool:
    return name in sought if is_a_folder else name.partition(".")[0] in sought and name.endswith((".py", ".pyc", ".so"))


def _describe_content(path: str) -> str:
    """Read a large file only once in each state, in whichever run."""
    if (stamp := read_stamp(path)) is None:
        return ABSENT
    kind, _, size, _, changed_at = stamp
    if not stat.S_ISREG(kind):
        return FOLDER if stat.S_ISDIR(kind) else "special"
    if size < _LARGE_BYTES or changed_at > time.time_ns() - _LONGEST_TICK:
        return hash_contents(path)
    note = get_cache_folder() / "digests" / hash_facts([path, stamp])
    with contextlib.suppress(OSError, ValueError):
        digest, _, check = note.read_text().partition(" ")
        if re.fullmatch(r"\w{64}", digest) and check == hash_facts(digest):
            mark_as_used(note)
            return digest
    digest = hash_contents(path)
    with contextlib.suppress(OSError):
        if read_stamp(path) == stamp:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(f"{digest} {hash_facts(digest)}")
    return digest
