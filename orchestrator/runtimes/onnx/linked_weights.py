"""onnx and OpenVINO refuse weights that are links, which is how the hub's cache and some build systems store files."""

import os
import shutil
from pathlib import Path

from orchestrator.common.worker_calls import runs_in_worker
from orchestrator.system.cache import cache_folder, fill_once
from orchestrator.system.fingerprint import digest_of, file_digest
from orchestrator.tensors.plain import onnx_values


def without_links(model: str) -> str:
    """The model itself or, if it needs one, a cached copy with plain files. One sent to a far end never does."""
    path, names = Path(model), _names_with_weights(Path(model))
    has_links = any(file.is_symlink() or file.stat().st_nlink > 1 for file in map(path.parent.joinpath, names))
    return _plain_copy(path) if has_links else model


@runs_in_worker
def _names_with_weights(model: Path) -> list[str]:
    """Of a model and its weights, from its folder. None if it has no weights, or has some for the runtime to refuse."""
    weights, folder = onnx_values.list_weight_files(model), os.path.normpath(model.parent)
    are_sound = all(file.is_file() and Path(os.path.normpath(file)).is_relative_to(folder) for file in weights)
    return [str(file.relative_to(model.parent)) for file in (model, *weights)] if weights and are_sound else []


@runs_in_worker
def _plain_copy(model: Path) -> str:
    names = _names_with_weights(model)

    def fill(folder: Path) -> None:
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(model.parent / name, folder / name)

    key = digest_of([[name, file_digest(model.parent / name)] for name in names])
    return str(fill_once(cache_folder() / "unlinked" / key, fill) / model.name)
