"""Writes tensors in the formats that `tensor_files` reads."""

import contextlib
import copy
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np

from orchestrator import dtypes
from orchestrator.data import polygraphy_json, tensor_files
from orchestrator.data.plain_files import savable, write_plain
from orchestrator.data.text_files import read_lines, unique_keys
from orchestrator.dtypes import Array
from orchestrator.errors import DataError


def write_tensor(path: Path, array: Array) -> None:
    write_tensors(path, {"": array})


def write_tensors(path: Path, tensors: dict[str, Array], keeping: Path | None = None) -> None:
    """The suffix picks the format. All else that the file `keeping` holds is written too, just as it is there."""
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


def _write_npz(path: Path, tensors: dict[str, Array], keeping: Path | None) -> None:
    with zipfile.ZipFile(path, "w") as archive, contextlib.ExitStack() as stack:
        if keeping:
            with tensor_files.reading(keeping):
                old = stack.enter_context(zipfile.ZipFile(keeping))
            archive.comment = old.comment
            for member in old.infolist():
                if member.filename.removesuffix(".npy") not in tensors:
                    with old.open(member) as source, archive.open(copy.copy(member), "w", force_zip64=True) as stream:
                        shutil.copyfileobj(source, stream)
        for name, array in tensors.items():
            # A fixed date, so that recording the same outputs changes no byte.
            member = zipfile.ZipInfo(f"{name or 'output'}.npy")
            member.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(member, "w", force_zip64=True) as stream:
                np.save(stream, savable(array), allow_pickle=False)


def _write_safetensors(path: Path, tensors: dict[str, Array], keeping: Path | None) -> None:
    import safetensors.numpy

    metadata = None
    if keeping:
        tensors = {key: np.asarray(each.read()) for key, each in tensor_files.read_file(keeping).items()} | tensors
        with safetensors.safe_open(keeping, "numpy") as old:
            metadata = old.metadata()
    safetensors.numpy.save_file(
        {name or "output": np.array(x, order="C") for name, x in tensors.items()}, path, metadata
    )


def _write_json(path: Path, tensors: dict[str, Array], keeping: Path | None) -> None:
    entries = {}
    if keeping:
        with tensor_files.reading(keeping):
            entries = json.loads("".join(read_lines(keeping)), object_pairs_hook=unique_keys)
        if not isinstance(entries, dict) or polygraphy_json.TAG in entries:
            raise DataError(f"{keeping} is not a map of names to tensors, so none can be added to it")
    entries |= {name: dtypes.widen(array).tolist() for name, array in tensors.items()}
    path.write_text(json.dumps(entries[""] if "" in tensors else entries, default=str), encoding="utf-8")


def _write_one(path: Path, name: str, array: Array) -> None:
    suffix, kind = path.suffix.lower(), dtypes.kind_of(array.dtype)
    if suffix == ".pb":
        import onnx

        path.write_bytes(onnx.numpy_helper.from_array(array, name).SerializeToString())
    elif suffix in (".csv", ".tsv", ".txt") and kind in ("int", "float") and array.ndim <= 2 and array.size:
        separator = "," if suffix == ".csv" else "\t"
        rows = np.atleast_2d(dtypes.widen(array)).tolist()
        path.write_text("".join(separator.join(map(repr, row)) + "\n" for row in rows), encoding="utf-8")
    else:
        write_plain(path, array)
