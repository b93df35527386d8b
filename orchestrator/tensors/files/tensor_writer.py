"""Write tensors in the formats that `tensor_files` reads."""

import copy
import json
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.tensors.files import tensor_files
from orchestrator.tensors.files.text_files import read_lines, require_unique_keys
from orchestrator.tensors.files.uneven_files import Uneven, UnevenSource
from orchestrator.tensors.plain.packing import make_savable, write_plain


def write_tensors(path: Path, tensors: Mapping[str, Array | Uneven], keeping: Sequence[Path] = ()) -> None:
    """Write tensors in the suffix's format, with all else that the files in `keeping` hold, just as it is there.

    Of tensors with one name the last stays, and the metadata is the first file's.
    """
    suffix = path.suffix.lower()
    if suffix == ".npz":
        _write_npz(path, tensors, keeping)
    elif suffix == ".safetensors":
        _write_safetensors(path, tensors, keeping)
    elif suffix == ".json":
        _write_json(path, tensors, keeping)
    elif len(tensors) != 1:
        raise DataError(f"a {suffix} file holds one tensor, not {len(tensors)}; use .npz, .safetensors or a folder")
    else:
        _write_one(path, *next(iter(tensors.items())))


def _write_npz(path: Path, tensors: Mapping[str, Array | Uneven], keeping: Sequence[Path]) -> None:
    last_holder = {name: file for file in keeping for name in _list_npz_names(file)} | dict.fromkeys(tensors, path)
    with zipfile.ZipFile(path, "w") as archive:
        for file in keeping:
            with zipfile.ZipFile(file) as old:
                archive.comment = archive.comment or old.comment
                for member in (x for x in old.infolist() if last_holder[x.filename.removesuffix(".npy")] == file):
                    with old.open(member) as source, archive.open(copy.copy(member), "w", force_zip64=True) as stream:
                        shutil.copyfileobj(source, stream)
        for name, array in tensors.items():
            # The date is fixed, so that recording the same outputs changes no byte.
            member = zipfile.ZipInfo(f"{name or 'output'}.npy")
            member.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(member, "w", force_zip64=True) as stream:
                np.save(
                    stream, array.to_record() if isinstance(array, Uneven) else make_savable(array), allow_pickle=False
                )


def _list_npz_names(path: Path) -> list[str]:
    with tensor_files.explain_read_errors(path), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def _write_safetensors(path: Path, tensors: Mapping[str, Array | Uneven], keeping: Sequence[Path]) -> None:
    import safetensors.numpy

    sources = {key: source for file in keeping for key, source in tensor_files.read_file(file).items()}
    kept = {key: x.read_samples() if isinstance(x, UnevenSource) else x.read() for key, x in sources.items()}
    metadata = None
    if keeping:
        with safetensors.safe_open(keeping[0], "numpy") as old:
            metadata = old.metadata()
    arrays = {
        (name or "output") + ending: np.asarray(array, order="C")
        for name, value in {**kept, **tensors}.items()
        for ending, array in (value.to_columns() if isinstance(value, Uneven) else {"": value}).items()
    }
    if texts := [name for name, array in arrays.items() if array.dtype == dtypes.TEXT]:
        raise DataError(f"{texts[0]!r} is text, which a .safetensors file can't hold; use .npz")
    safetensors.numpy.save_file(arrays, path, metadata)


def _write_json(path: Path, tensors: Mapping[str, Array | Uneven], keeping: Sequence[Path]) -> None:
    entries: dict[str, object] = {}
    for file in keeping:
        with tensor_files.explain_read_errors(file):
            kept = json.loads("".join(read_lines(file)), object_pairs_hook=require_unique_keys)
        if not isinstance(kept, dict) or tensor_files.POLYGRAPHY_TAG in kept:
            raise DataError(f"{file} is not a map of names to tensors, so none can be added to it")
        entries |= kept
    entries |= {name: _to_lists(array) for name, array in tensors.items()}
    path.write_text(json.dumps(entries[""] if "" in tensors else entries, default=str), encoding="utf-8")


def _to_lists(array: Array | Uneven) -> object:
    if isinstance(array, Uneven):
        return {name: _to_lists(column) for name, column in array.to_columns().items()}
    return dtypes.widen(array).tolist()


def _write_one(path: Path, name: str, array: Array | Uneven) -> None:
    if isinstance(array, Uneven):
        if path.suffix.lower() != ".npy":
            raise DataError(f"its samples differ in size, which a {path.suffix} file can't hold; use .npz")
        with path.open("wb") as stream:
            np.save(stream, array.to_record(), allow_pickle=False)
        return
    suffix, kind = path.suffix.lower(), dtypes.kind_of(array.dtype)
    if suffix == ".pb":
        import onnx

        path.write_bytes(onnx.numpy_helper.from_array(array, name).SerializeToString())
    elif suffix in (".csv", ".tsv", ".txt") and kind in ("int", "float") and array.ndim <= 2 and array.size:
        separator = "," if suffix == ".csv" else "\t"
        rows = (dtypes.widen(row).tolist() for row in np.atleast_2d(array))
        with path.open("w", encoding="utf-8") as file:
            file.writelines(separator.join(map(repr, row)) + "\n" for row in rows)
    else:
        write_plain(path, array)
