"""Keep a history on disk, as a file for each run and each acceptance. Files are added, and never changed."""

import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from orchestrator.common.errors import UsageError
from orchestrator.common.wording import to_one_line
from orchestrator.history.store.entries import VERSION, Acceptance, RunEntry, build_entry, describe_first_mistake
from orchestrator.session.folder.out_folder import writing
from orchestrator.session.folder.stored_runs import read_run
from orchestrator.system.fingerprint import hash_facts
from orchestrator.system.safe_files import rewriting

Stored = RunEntry | Acceptance
_KINDS: dict[str, type[Stored]] = {"run": RunEntry, "acceptance": Acceptance}
_TIME_IN_NAMES = "%Y%m%dT%H%M%SZ"
COMMIT_IN_NAMES = 12  # Characters.
_NAME_OF_A_RUN = re.compile(rf"\d{{8}}T\d{{6}}Z-([0-9a-f]{{{COMMIT_IN_NAMES}}})-\w+\.json")


def create(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file, and a history is a folder")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)


def require_apart(folder: Path, out: Path | None) -> None:
    if out and out.resolve() == folder.resolve():
        raise UsageError(f"{folder} can't hold both a history and reports; choose another --out")


def list_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise UsageError(f"no such folder: {folder}")
    return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".json" and not path.name.startswith("."))


def parse_commit_prefix(path: Path) -> str | None:
    """Return the start of the commit in a file's name, which spares a search from reading all files."""
    match = _NAME_OF_A_RUN.fullmatch(path.name)
    return match[1] if match else None


def read_all(files: Iterable[Path], pass_over: Callable[[str], None]) -> Iterator[Stored]:
    """Yield each run once. `pass_over` hears what is wrong with a file."""
    seen: set[str] = set()
    for path in files:
        try:
            stored = _read(path)
        except UsageError as error:
            pass_over(f"{error}; it is passed over until you restore it, or move it out of the history")
            continue
        if not isinstance(stored, RunEntry):
            yield stored
        elif stored.key not in seen:
            seen.add(stored.key)
            yield stored


def _read(path: Path) -> Stored:
    if not path.is_file():
        raise UsageError(f"{path} is not a file")
    try:
        stored = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {to_one_line(str(error))}") from None
    if not (isinstance(stored, dict) and str(stored.get("kind")) in _KINDS):
        return build_entry(read_run(path), path)  # Someone may have copied a `results.json` here.
    if isinstance(stored.get("version"), int) and stored["version"] > VERSION:
        raise UsageError(f"{path} has format version {stored['version']}; upgrade orchestrator to read it")
    try:
        return _KINDS[stored["kind"]].model_validate(stored)
    except ValidationError as error:
        raise UsageError(f"{path} is damaged: {describe_first_mistake(error)}") from None


def add(folder: Path, stored: Stored) -> bool:
    """Store a run or an acceptance. Return False if it was there already."""
    create(folder)
    stem = _choose_stem(stored)
    for attempt in itertools.count():
        path = folder / (f"{stem}_{attempt}.json" if attempt else f"{stem}.json")
        if not os.path.lexists(path):
            break
        if any(read_all([path], lambda _: None)):  # Otherwise it is damaged, and stays as it is.
            return False
    with writing(path), rewriting(path) as rewrite:  # Another job may be adding the same run.
        rewrite.start_draft(path).write_text(stored.model_dump_json(exclude_defaults=True) + "\n", encoding="utf-8")
    return True


def _choose_stem(stored: Stored) -> str:
    if isinstance(stored, Acceptance):
        return f"{stored.as_of:{_TIME_IN_NAMES}}-accepted-{hash_facts(stored.model_dump())}"
    commit = re.sub(r"[^a-z0-9]", "", (stored.commit or "")[:COMMIT_IN_NAMES].lower()) or "none"
    return f"{stored.started:{_TIME_IN_NAMES}}-{commit}-{stored.key}"
