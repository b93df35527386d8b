"""The hub's cache says what is known of a repository without the network."""

import contextlib
import json
from pathlib import Path
from typing import NamedTuple

from orchestrator.system.safe_files import rewriting


class CachedRepository(NamedTuple):
    repo: str
    repo_type: str | None

    @property
    def _folder(self) -> Path:
        from huggingface_hub import constants, file_download

        name = file_download.repo_folder_name(repo_id=self.repo, repo_type=self.repo_type or "model")
        return Path(constants.HF_HUB_CACHE, name)

    def holds(self, name: str, commit: str) -> bool:
        return isinstance(self._look_up(name, commit), str)

    def recall_presence(self, name: str, commit: str) -> bool | None:
        """Tell whether a commit has a file, or return None if that isn't known."""
        if (cached := self._look_up(name, commit)) is not None:
            return isinstance(cached, str)  # The client marks a file that the hub told it was absent.
        names = self._recall_names(commit)
        return None if names is None else name in names

    def remember_names(self, commit: str, names: list[str]) -> None:
        _store(self._locate_listing(commit), json.dumps(names))

    def recall_commit(self, revision: str) -> str:
        return (self._folder / "refs" / revision).read_text().strip()

    def remember_commit(self, revision: str, commit: str) -> None:
        """Note a branch's commit as the client would, so that a later run can be offline."""
        if ".." not in revision:
            _store(self._folder / "refs" / revision, commit)

    def _look_up(self, name: str, commit: str) -> object:
        from huggingface_hub import try_to_load_from_cache

        return try_to_load_from_cache(self.repo, name, revision=commit, repo_type=self.repo_type)

    def _locate_listing(self, commit: str) -> Path:
        return self._folder / "orchestrator" / f"{commit}.json"

    def _recall_names(self, commit: str) -> list[str] | None:
        """Return a commit's files as we listed them, or as the client did when it downloaded a whole repository."""
        import huggingface_hub

        with contextlib.suppress(OSError, ValueError):
            return list(json.loads(self._locate_listing(commit).read_bytes()))
        with contextlib.suppress(Exception):  # The client has no such listing, or is too old to keep any.
            tree = huggingface_hub.get_cached_repo_tree(self.repo, revision=commit, repo_type=self.repo_type)
            return [entry.path for entry in tree]
        return None


def _store(path: Path, text: str) -> None:
    with contextlib.suppress(OSError):  # The cache may be read-only.
        if not (path.exists() and path.read_text() == text):
            with rewriting(path) as rewrite:
                rewrite.start_draft(path).write_text(text)
