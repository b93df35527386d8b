"""Writes tensors in the formats that `tensor_files` reads."""

import contextlib
import copy
import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np

from orchestrator import dtypes
from orchestrator.data import packing, polygraphy_json, tensor_files
from orchestrator.data.text_files import read_lines, unique_keys
from orchestrator.dtypes import Array
from orchestrator.errors import DataError


def file_name_for(name: str, suffix: str) -> str:
    """A tensor's name may hold slashes; reading a folder undoes this."""
    return re.sub(r"[%/\\\x00-\x1f]|^\.", lambda match: f"%{ord(match[0]):02X}", name) + suffix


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
                np.save(stream, _savable(array), allow_pickle=False)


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
    if suffix == ".npy":
        with path.open("wb") as file:
            np.save(file, _savable(array), allow_pickle=False)
    elif suffix == ".pb":
        import onnx

        path.write_bytes(onnx.numpy_helper.from_array(array, name).SerializeToString())
    elif suffix in (".bin", ".raw") and kind != "str":
        packing.to_bytes(array).tofile(path)
    elif suffix in (".csv", ".tsv", ".txt") and kind in ("int", "float") and array.ndim <= 2 and array.size:
        separator = "," if suffix == ".csv" else "\t"
        rows = np.atleast_2d(dtypes.widen(array)).tolist()
        path.write_text("".join(separator.join(map(repr, row)) + "\n" for row in rows), encoding="utf-8")
    else:
        raise DataError(f"{dtypes.name_of(array.dtype)} of rank {array.ndim} can't be written as {suffix}; use .npz")


def _savable(array: Array) -> Array:
    if array.dtype == dtypes.TEXT:
        return array.astype(str)
    return array.view(f"V{array.itemsize}") if dtypes.is_narrow(array.dtype) else array
