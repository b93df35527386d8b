"""A checkpoint's small files say how its data is prepared. They lie in a folder, here or on the hub."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.common.errors import DataError
from orchestrator.common.part_names import EXPORT_FOLDERS
from orchestrator.specs.paths import HUB_URL, is_on_hub, require_file

TOKENIZER_FILE = "tokenizer.json"
_OF_SETTINGS = (".json", ".jinja", ".txt", ".model")
READ_BESIDE_A_FILE = (
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"),
    *("generation_config.json", "config.json", "genai_config.json"),
    *("preprocessor_config.json", "processor_config.json", TOKENIZER_FILE),
)


@dataclass(frozen=True)
class Checkpoint:
    location: str  # A folder or a repository, or else one of the files in it.
    fetch_if_there: Callable[[str], Path | None]

    @property
    def names_a_file(self) -> bool:
        if match := HUB_URL.fullmatch(self.location):
            return bool(match["file"])
        return not Path(self.location).is_dir()

    def locate(self, name: str) -> str:
        folder = self.location.rpartition("/")[0] if self.names_a_file else self.location
        return f"{folder}/{name}" if folder else name

    def find(self, name: str) -> Path | None:
        """Return one of its files, downloaded if need be, or None if it has no such file."""
        return self.fetch_if_there(self.locate(name))

    def read_settings(self, name: str) -> dict[str, Any]:
        """Return what one of its JSON files says, which is nothing if there is no such file."""
        if (path := self.find(name)) is None:
            return {}
        require_file(path)
        try:
            settings = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise DataError(f"{self.locate(name)} is not JSON: {error}") from None
        if not isinstance(settings, dict):
            raise DataError(f"{self.locate(name)} must hold a JSON object")
        return settings


def list_homes(graph: str) -> list[str]:
    """List where an exported graph's settings may lie: beside it and, in a repository's layout, one folder up."""
    above, _, folder = graph.rpartition("/")[0].rpartition("/")
    return [graph, f"{above}/config.json"] if folder in EXPORT_FOLDERS else [graph]


def list_settings_files(location: str) -> list[Path]:
    """List the files on this machine that may be read for a checkpoint's settings. Its weights aren't among them."""
    if is_on_hub(location):
        return []
    if (path := Path(location)).is_dir():
        return sorted(file for file in path.iterdir() if file.suffix.lower() in _OF_SETTINGS and file.is_file())
    return [path, *(file for name in READ_BESIDE_A_FILE if (file := path.with_name(name)).is_file())]
