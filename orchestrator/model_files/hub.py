"""Files named `hf://OWNER/REPO@REVISION/FILE` are fetched through the hub's own client and cache.

Files are fetched by commit only. Asked for a branch, the client serves its cache whenever the hub refuses.
"""

import functools
import json
import re
import shutil
import urllib.parse
from pathlib import Path
from typing import Any, NamedTuple, cast

from orchestrator.common.errors import CaseError, Reason, describe, find_shortage
from orchestrator.common.wording import shorten, suggest
from orchestrator.model_files.hub_cache import CachedRepository
from orchestrator.model_files.hub_retries import find_status, is_busy, retry_while_busy
from orchestrator.specs.models import HubModel
from orchestrator.specs.paths import HUB_URL
from orchestrator.system.cache import fill_once, get_cache_folder
from orchestrator.system.fingerprint import hash_facts

_ABSENCE_UNKNOWN = (
    "the cache doesn't say whether this file exists, which may change the answers, and HF_HUB_OFFLINE forbids asking; "
    "run the case once without HF_HUB_OFFLINE, or download the checkpoint and name its folder"
)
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

    @property
    def cache(self) -> CachedRepository:
        return CachedRepository(self.repo, self.repo_type)

    def with_name(self, name: str) -> "HubFile":
        """Return another file of this revision. `name` starts from the repository's root."""
        return self._replace(url=f"{self.branch}/{name}", name=name)


def is_offline() -> bool:
    from huggingface_hub import constants

    return bool(constants.HF_HUB_OFFLINE)


def close_connections() -> None:
    from huggingface_hub import close_session

    close_session()


def resolve_commit(file: HubFile) -> str:
    """Return the commit that a revision stands for, as the hub says now or, offline, as the cache remembers."""
    try:
        if is_offline():
            return file.cache.recall_commit(file.revision)
        commit = _ask_for_commit(file.with_name("") if HubModel(file.url).is_a_folder else file, file.revision)
    except Exception as error:
        raise CaseError("load", f"{file.url}: {_diagnose(error, file)}") from None
    if not commit:
        raise CaseError("load", f"{file.url}: what answered is not the hub; check HF_ENDPOINT and any proxy")
    return commit


@functools.cache
def download(file: HubFile, commit: str, reason: Reason) -> Path:
    global _last_download_failed
    try:
        if _last_download_failed and not file.cache.holds(file.name, commit) and not is_offline():
            _ask_for_commit(file, commit)  # With no network it fails at once. The client would try for half a minute.
        path = _fetch(file, commit)
    except Exception as error:
        _last_download_failed = True
        raise CaseError(reason, f"{file.url}: {_diagnose(error, file)}") from None
    _last_download_failed = False
    if file.can_move:
        file.cache.remember_commit(file.revision, commit)
    return path


def download_if_there(file: HubFile, commit: str, reason: Reason) -> Path | None:
    """Download a file, or return None if it is known to be absent."""
    try:
        is_there = file.cache.recall_presence(file.name, commit)
        if is_there is None and not is_offline():
            is_there = file.name in _list_names(file.with_name(""), commit)
    except Exception as error:
        raise CaseError(reason, f"{file.branch}: {_diagnose(error, file.with_name(''))}") from None
    if is_there is None:
        raise CaseError(reason, f"{file.url}: {_ABSENCE_UNKNOWN}")
    return download(file, commit, reason) if is_there else None


@functools.cache
def _list_names(repository: HubFile, commit: str) -> list[str]:
    from huggingface_hub import list_repo_files

    names = retry_while_busy(lambda: list_repo_files(repository.repo, revision=commit, repo_type=repository.repo_type))
    repository.cache.remember_names(commit, names)
    return names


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


def _fetch(file: HubFile, commit: str) -> Path:
    from huggingface_hub import hf_hub_download

    fetch = functools.partial(hf_hub_download, file.repo, file.name, revision=commit, repo_type=file.repo_type)
    return Path(retry_while_busy(fetch))


def _ask_for_commit(file: HubFile, revision: str) -> str | None:
    """Ask the hub for the commit of a file or a repository, with no cache behind it."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    if not file.name:
        return cast("str | None", _ask_about_repository(file, revision).sha)
    url = hf_hub_url(file.repo, file.name, revision=revision, repo_type=file.repo_type)
    return retry_while_busy(lambda: get_hf_file_metadata(url)).commit_hash


def _ask_about_repository(file: HubFile, revision: str | None) -> Any:
    from huggingface_hub import constants, repo_info

    how: dict[str, Any] = {"revision": revision, "repo_type": file.repo_type, "timeout": constants.HF_HUB_ETAG_TIMEOUT}
    return retry_while_busy(lambda: repo_info(file.repo, **how))


def _diagnose(error: BaseException, file: HubFile) -> str:
    """Say what went wrong. The client blames the connection for everything, so the hub is asked what it has."""
    from huggingface_hub import errors

    if isinstance(error, errors.HFValidationError):
        return str(error)
    if is_offline():
        return "it isn't in the cache, and HF_HUB_OFFLINE forbids using the network"
    offline_advice = "; with HF_HUB_OFFLINE=1, a cached copy serves" if file.can_move else ""
    if status := find_status(error):
        why = None if is_busy(error) else _explain_absence(file)
        return (why or f"the hub answered {status}: {_describe_root_cause(error)}") + offline_advice
    if isinstance(error, OSError) and error.errno:
        return f"it can't be stored: {find_shortage(error) or error}"
    if isinstance(error, json.JSONDecodeError) or isinstance(error.__cause__, errors.FileMetadataError):
        return f"what answered is not the hub; check HF_ENDPOINT and any proxy ({_describe_root_cause(error)})"
    return f"no network: the hub can't be reached ({_describe_root_cause(error)}){offline_advice}"


def _explain_absence(file: HubFile) -> str | None:
    for revision in (file.revision, None):
        try:
            info = _ask_about_repository(file, revision)
        except Exception as refusal:
            if find_status(refusal) not in (401, 403, 404):
                return None
            continue
        if revision is None:
            return f"{file.repo} has no revision {file.revision!r}"
        names = [each.rfilename for each in getattr(info, "siblings", None) or ()]
        is_there = not file.name or file.name in names
        return None if is_there else f"this revision has no file {file.name!r}; {suggest(file.name, names)}"
    return f"the hub has no repository {file.repo}, or it is private and needs HF_TOKEN"


def _describe_root_cause(error: BaseException) -> str:
    return _describe_root_cause(error.__cause__) if error.__cause__ else shorten(describe(error), 200)
