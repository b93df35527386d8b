"""onnx and OpenVINO refuse weights that are links, which is how the hub's cache and some build systems store files."""

import os
import shutil
from pathlib import Path

from orchestrator.common.worker_calls import runs_in_worker
from orchestrator.system.cache import fill_once, get_cache_folder
from orchestrator.system.fingerprint import hash_facts, hash_file
from orchestrator.tensors.plain import onnx_values


def copy_if_linked(model: str) -> str:
    """Return the model itself or, if it needs one, a cached copy with plain files. At a far end it never does."""
    path, names = Path(model), _list_names_with_weights(Path(model))
    has_links = any(file.is_symlink() or file.stat().st_nlink > 1 for file in map(path.parent.joinpath, names))
    return _make_plain_copy(path) if has_links else model


@runs_in_worker
def _list_names_with_weights(model: Path) -> list[str]:
    """Name a model and its weights, from its folder. Name nothing if it has none, or has some to be refused."""
    weights, folder = onnx_values.list_weight_files(model), os.path.normpath(model.parent)
    are_sound = all(file.is_file() and Path(os.path.normpath(file)).is_relative_to(folder) for file in weights)
    return [str(file.relative_to(model.parent)) for file in (model, *weights)] if weights and are_sound else []


@runs_in_worker
def _make_plain_copy(model: Path) -> str:
    names = _list_names_with_weights(model)

    def fill(folder: Path) -> None:
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(model.parent / name, folder / name)

    key = hash_facts([[name, hash_file(model.parent / name)] for name in names])
    return str(fill_once(get_cache_folder() / "unlinked" / key, fill) / model.name)
