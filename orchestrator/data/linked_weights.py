"""onnx and OpenVINO refuse weights that are links, which is how the hub's cache and some build systems store files."""

import os
import shutil
from pathlib import Path

from orchestrator.data import onnx_values
from orchestrator.data.cache import cache_folder, fill_once
from orchestrator.fingerprint import digest_of, file_digest


def without_links(model: str) -> str:
    """The model itself or, if it needs one, a cached copy with plain files."""
    path = Path(model)
    weights = onnx_values.weight_files(path)
    if not all(
        file.is_file() and Path(os.path.normpath(file)).is_relative_to(os.path.normpath(path.parent))
        for file in weights
    ):
        return model  # For the runtime to refuse.
    if not weights or not any(file.is_symlink() or file.stat().st_nlink > 1 for file in (path, *weights)):
        return model
    names = {file: file.relative_to(path.parent) for file in (path, *weights)}

    def fill(folder: Path) -> None:
        for file, name in names.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / name)

    key = digest_of([[str(name), file_digest(file)] for file, name in names.items()])
    return str(fill_once(cache_folder() / "unlinked" / key, fill) / path.name)
