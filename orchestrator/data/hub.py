"""`hf://OWNER/REPO@REVISION/FILE`, through the hub's own client and cache."""

import functools
import hashlib
import shutil
import urllib.parse
from pathlib import Path

from orchestrator.data.cache import cache_folder, fill_once
from orchestrator.data.paths import HUB_URL
from orchestrator.errors import CaseError, Reason, describe
from orchestrator.wording import shorten, suggest

_NO_NETWORK = "no network"
_unreachable: list[str] = []  # The client retries for half a minute, which a worker should sit through only once.


@functools.cache
def download(url: str, reason: Reason) -> Path:
    import huggingface_hub

    match = HUB_URL.fullmatch(url)
    assert match is not None
    repo, revision, file = match["repo"], urllib.parse.unquote(match["revision"]), match["file"]
    try:
        return Path(huggingface_hub.hf_hub_download(repo, file, revision=revision, local_files_only=bool(_unreachable)))
    except Exception as error:
        why = _unreachable[0] if _unreachable else _diagnose(error, repo, revision, file)
        if why.startswith(_NO_NETWORK):
            _unreachable.append(why)
        raise CaseError(reason, f"{url}: {why}") from None


def with_files_beside(url: str, files: list[Path]) -> Path:
    """A copy of a model with its weights. The hub's cache holds links, which runtimes refuse to follow to weights."""
    model = download(url, "load")
    names = [file.relative_to(model.parent) for file in (model, *files)]
    if any(".." in name.parts for name in names):
        raise CaseError("load", f"{url} keeps its weights outside its own folder")

    def fill(folder: Path) -> None:
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(download(f"{url.rpartition('/')[0]}/{name}", "load"), folder / name)

    return fill_once(cache_folder() / "hub" / hashlib.sha256(bytes(model)).hexdigest()[:20], fill) / model.name


def _diagnose(error: BaseException, repo: str, revision: str, file: str) -> str:
    """The client blames the connection for everything, so ask the hub what it does have."""
    import huggingface_hub

    if huggingface_hub.constants.HF_HUB_OFFLINE:
        return "it isn't in the cache, and HF_HUB_OFFLINE forbids using the network"
    if _status(error) is None:
        if isinstance(error, OSError) and error.errno:
            return f"it can't be stored: {error}"
        if isinstance(error.__cause__, huggingface_hub.errors.FileMetadataError):
            return f"what answered is not the hub; check HF_ENDPOINT and any proxy ({_root_cause(error)})"
        return f"{_NO_NETWORK}: the hub can't be reached, and the file isn't cached ({_root_cause(error)})"
    for asked in (revision, None):
        try:
            files = [each.rfilename for each in huggingface_hub.model_info(repo, revision=asked).siblings or ()]
        except Exception as refusal:
            if _status(refusal) not in (401, 403, 404):
                break
        else:
            if asked is None:
                return f"{repo} has no revision {revision!r}"
            if file not in files:
                return f"this revision has no file {file!r}; {suggest(file, files)}"
            break
    else:
        return f"the hub has no repository {repo}, or it is private and needs HF_TOKEN"
    return f"the hub answered {_status(error)}: {_root_cause(error)}"


def _status(error: BaseException | None) -> int | None:
    if error is None:
        return None
    response = getattr(error, "response", None)
    return _status(error.__cause__) if response is None else int(response.status_code)


def _root_cause(error: BaseException) -> str:
    return _root_cause(error.__cause__) if error.__cause__ else shorten(describe(error), 200)
