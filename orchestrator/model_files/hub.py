"""Files named `hf://OWNER/REPO@REVISION/FILE` are fetched through the hub's own client and cache.

Files are fetched by commit only. Asked for a branch, the client serves its cache whenever the hub refuses.
"""

import contextlib
import functools
import re
import shutil
import urllib.parse
from pathlib import Path
from typing import NamedTuple

from orchestrator.common.errors import CaseError, Reason, describe, find_shortage
from orchestrator.common.wording import shorten, suggest
from orchestrator.specs.paths import HUB_URL
from orchestrator.system.cache import fill_once, get_cache_folder
from orchestrator.system.fingerprint import hash_facts
from orchestrator.system.safe_files import rewriting

_last_download_failed = False


class HubFile(NamedTuple):
    url: str
    repo_type: str | None
    repo: str
    revision: str
    name: str  # It is empty for the whole repository.

    @classmethod
    def parse(cls, url: str) -> "HubFile":
        match = HUB_URL.fullmatch(url)
        assert match is not None
        revision = urllib.parse.unquote(match["revision"])
        return cls(url, match["kind"] and "dataset", match["repo"], revision, match["file"] or "")

    @property
    def can_move(self) -> bool:
        """A revision can move if it is a branch or a tag."""
        return not re.fullmatch(r"[0-9a-f]{40}", self.revision)

    @property
    def branch(self) -> str:
        """The branch is the URL without the file."""
        return self.url.removesuffix(f"/{self.name}")

    def with_name(self, name: str) -> "HubFile":
        """Return another file of this revision. `name` starts from the repository's root."""
        return self._replace(url=f"{self.branch}/{name}", name=name)


def is_offline() -> bool:
    from huggingface_hub import constants

    return bool(constants.HF_HUB_OFFLINE)


def resolve_commit(file: HubFile) -> str:
    """Return the commit that a revision stands for, as the hub says now or, offline, as the cache remembers."""
    file = file.with_name(file.name or "config.json")  # Every checkpoint has one.
    try:
        if is_offline():
            return _get_snapshot(_fetch(file, file.revision), file).name
        commit = _ask_for_commit(file, file.revision)
    except Exception as error:
        raise CaseError("load", f"{file.url}: {_diagnose(error, file)}") from None
    if not commit:
        raise CaseError("load", f"{file.url}: what answered is not the hub; check HF_ENDPOINT and any proxy")
    return commit


@functools.cache
def download(file: HubFile, commit: str, reason: Reason) -> Path:
    global _last_download_failed
    try:
        if _last_download_failed and not _is_cached(file, commit) and not is_offline():
            _ask_for_commit(file, commit)  # It fails at once. The client would retry for half a minute, for each file.
        path = _fetch(file, commit)
    except Exception as error:
        _last_download_failed = True
        raise CaseError(reason, f"{file.url}: {_diagnose(error, file)}") from None
    _last_download_failed = False
    if file.can_move:
        _remember_commit(_get_snapshot(path, file), file.revision)
    return path


def download_if_there(file: HubFile, commit: str, reason: Reason) -> Path | None:
    """Download a file, or return None if it is absent. Offline, it counts as absent unless it is cached."""
    try:
        is_there = _is_cached(file, commit) or (
            not is_offline() and file.name in _list_names(file.with_name(""), commit)
        )
    except Exception as error:
        raise CaseError(reason, f"{file.url}: {_diagnose(error, file)}") from None
    return download(file, commit, reason) if is_there else None


def _is_cached(file: HubFile, commit: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(file.repo, file.name, revision=commit, repo_type=file.repo_type), str)


@functools.cache
def _list_names(repository: HubFile, commit: str) -> list[str]:
    import huggingface_hub

    return huggingface_hub.list_repo_files(repository.repo, revision=commit, repo_type=repository.repo_type)


def copy_with_weights(file: HubFile, commit: str, beside: list[Path]) -> Path:
    """Copy a model with its weights. The hub's cache holds links, which runtimes refuse to follow to weights."""
    model = download(file, commit, "load")
    names = [each.relative_to(model.parent) for each in (model, *beside)]
    if any(".." in name.parts for name in names):
        raise CaseError("load", f"{file.url} keeps its weights outside its own folder")

    def fill(folder: Path) -> None:
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            part = HubFile.parse(f"{file.url.rpartition('/')[0]}/{name}")
            shutil.copyfile(download(part, commit, "load"), folder / name)

    return fill_once(get_cache_folder() / "hub" / hash_facts(str(model)), fill) / model.name


def _fetch(file: HubFile, revision: str) -> Path:
    import huggingface_hub

    return Path(huggingface_hub.hf_hub_download(file.repo, file.name, revision=revision, repo_type=file.repo_type))


def _ask_for_commit(file: HubFile, revision: str) -> str | None:
    """Ask the hub for a file's commit in one request, with no cache behind it."""
    import huggingface_hub

    url = huggingface_hub.hf_hub_url(file.repo, file.name, revision=revision, repo_type=file.repo_type)
    return huggingface_hub.get_hf_file_metadata(url).commit_hash


def _get_snapshot(path: Path, file: HubFile) -> Path:
    """Return the commit's folder. The cache keeps a file as REPO/snapshots/COMMIT/FILE."""
    return path.parents[len(Path(file.name).parts) - 1]


def _remember_commit(snapshot: Path, revision: str) -> None:
    """Note a branch's commit as the client would, so that a later run can be offline."""
    ref = snapshot.parent.parent / "refs" / revision
    with contextlib.suppress(OSError):  # The cache may be read-only.
        if ".." not in revision and not (ref.exists() and ref.read_text() == snapshot.name):
            with rewriting(ref) as rewrite:
                rewrite.start_draft(ref).write_text(snapshot.name)


def _diagnose(error: BaseException, file: HubFile) -> str:
    """Say what went wrong. The client blames the connection for everything, so the hub is asked what it has."""
    from huggingface_hub import errors

    if isinstance(error, errors.HFValidationError):
        return str(error)
    if is_offline():
        return "it isn't in the cache, and HF_HUB_OFFLINE forbids using the network"
    offline_advice = "; with HF_HUB_OFFLINE=1, a cached copy serves" if file.can_move else ""
    if status := _find_status(error):
        why = _explain_absence(file) or f"the hub answered {status}: {_describe_root_cause(error)}"
        return why + offline_advice
    if isinstance(error, OSError) and error.errno:
        return f"it can't be stored: {find_shortage(error) or error}"
    if isinstance(error.__cause__, errors.FileMetadataError):
        return f"what answered is not the hub; check HF_ENDPOINT and any proxy ({_describe_root_cause(error)})"
    return f"no network: the hub can't be reached ({_describe_root_cause(error)}){offline_advice}"


def _explain_absence(file: HubFile) -> str | None:
    import huggingface_hub

    for revision in (file.revision, None):
        try:
            info = huggingface_hub.repo_info(file.repo, revision=revision, repo_type=file.repo_type)
        except Exception as refusal:
            if _find_status(refusal) not in (401, 403, 404):
                return None
            continue
        if revision is None:
            return f"{file.repo} has no revision {file.revision!r}"
        names = [each.rfilename for each in getattr(info, "siblings", None) or ()]
        return None if file.name in names else f"this revision has no file {file.name!r}; {suggest(file.name, names)}"
    return f"the hub has no repository {file.repo}, or it is private and needs HF_TOKEN"


def _find_status(error: BaseException | None) -> int | None:
    if error is None:
        return None
    response = getattr(error, "response", None)
    return _find_status(error.__cause__) if response is None else int(response.status_code)


def _describe_root_cause(error: BaseException) -> str:
    return _describe_root_cause(error.__cause__) if error.__cause__ else shorten(describe(error), 200)
