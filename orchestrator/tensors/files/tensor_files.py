"""Read the tensors of a file or a folder. Large ones are mapped, and nothing is unpickled."""

import base64
import contextlib
import errno
import io
import json
import re
import shutil
import tempfile
import urllib.parse
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.accents import compose, respell
from orchestrator.common.dtypes import Array, PerSample
from orchestrator.common.errors import CaseError, DataError, describe, find_shortage
from orchestrator.common.mapped_files import map_bytes
from orchestrator.common.wording import listing, shorten
from orchestrator.specs.paths import require_file
from orchestrator.system.safe_files import HALF_REPLACED
from orchestrator.tensors.files.number_table import read_table
from orchestrator.tensors.files.text_files import read_json_text, require_unique_keys
from orchestrator.tensors.files.uneven_files import UnevenSource, are_columns, regroup
from orchestrator.tensors.plain import onnx_values, packing, uneven
from orchestrator.tensors.sources import Inline, Raw, Ready, Source, Stored

PROVENANCE_SUFFIX = ".recorded.json"
HOLD_SEVERAL = (".npz", ".safetensors", ".json", ".pt", ".pth")
_MAPPED_FROM = 1 << 16
_NOT_ITS_FAULT = (errno.EACCES, errno.EPERM, errno.EIO, errno.EROFS, errno.EFBIG, errno.ESTALE)
_SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F4": "float4_e2m1fn",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)},
}

# A file's tensors by name. A lone tensor that has none is under "".
Contents = dict[str, Source]
_TABLES = (".csv", ".tsv", ".txt")
POLYGRAPHY_TAG = "polygraphy_class"


@contextlib.contextmanager
def explain_read_errors(path: Path) -> Iterator[None]:
    """Turn whatever a format's library raises about a damaged file into an error that names the file."""
    try:
        yield
    except DataError as error:
        raise error if str(path) in str(error) else DataError(f"{path}: {error}") from None
    except (CaseError, MemoryError):
        raise
    except Exception as error:
        system_says = isinstance(error, OSError) and error.errno in _NOT_ITS_FAULT and error.strerror
        if why := find_shortage(error) or system_says:
            raise DataError(f"{path} can't be read: {why}") from None
        if "pickle" in str(error).lower() or "Python objects" in str(error):
            raise DataError(f"{path} is not plain tensor data, and pickled objects are never loaded") from None
        cause = shorten(describe(error), 300)
        raise DataError(f"{path} is damaged, cut short or of another format ({cause})") from None


def read_file(path: Path, decimal: str | None = None) -> Contents:
    suffix = path.suffix.lower()
    require_file(path)
    if suffix not in SUFFIXES:
        raise DataError(f"{path}: unknown kind of tensor file; known: {listing(SUFFIXES, 20)}")
    status = path.stat()
    if suffix not in (".bin", ".raw") and not status.st_size:
        raise DataError(f"{path} is empty")
    with explain_read_errors(path):
        contents = _read_table(path, decimal) if suffix in _TABLES else _READERS[suffix](path)
    for key, source in contents.items():
        source.origin = status.st_dev, status.st_ino, key
    return respell(contents, map(compose, contents))


def _read_table(path: Path, decimal: str | None) -> Contents:
    values, titles = read_table(path, decimal)
    return {"": Stored(label=str(path), array=values, typed=False, flexible=1 in values.shape, titles=titles)}


def list_folder(folder: Path) -> list[Path]:
    entries = sorted(folder.iterdir(), key=to_natural_key)
    return [each for each in entries if not (each.name.startswith(".") or each.name.endswith(PROVENANCE_SUFFIX))]


def list_tensor_files(folder: Path, suffixes: tuple[str, ...] | None = None) -> list[Path]:
    return [file for file in list_folder(folder) if file.suffix.lower() in (suffixes or SUFFIXES)]


def read_folder(folder: Path, role: str = "", suffixes: tuple[str, ...] | None = None) -> Contents:
    """Read a folder's tensors. Of an ONNX test data set, read only the `input` or the `output` files."""
    if (folder / HALF_REPLACED).exists():
        raise DataError(f"{folder} holds both old and new outputs, since `record` was stopped; record it again")
    files = list_tensor_files(folder, suffixes)
    if role and all(re.fullmatch(r"(input|output)_\d+\.pb", file.name) for file in files):
        files = [file for file in files if file.name.startswith(role)]
    contents: Contents = {}
    for file in files:
        for key, source in read_file(file).items():
            name = key or compose(urllib.parse.unquote(file.stem))
            if name in contents:
                raise DataError(f"{contents[name].label} and {file} both hold {name!r}")
            contents[name] = source
    return contents


def to_natural_key(path: Path) -> list[tuple[int, str]]:
    """Make a key that sorts input_2 before input_10."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", str(path))]


def load_json(path: Path) -> Any:
    text = read_json_text(path)
    with explain_read_errors(path):
        return json.loads(text, object_pairs_hook=lambda pairs: _decode_polygraphy(require_unique_keys(pairs)))


def to_source(value: Any, label: str) -> Source:
    """Wrap a value in memory. Arrays have a dtype, and plain lists have none."""
    if isinstance(value, dict) and are_columns(value):
        return UnevenSource(label=label, columns=value)
    leaf = value
    while isinstance(leaf, list | tuple) and leaf:
        leaf = leaf[0]
    if hasattr(leaf, "dtype"):
        try:
            return Stored(label=label, array=dtypes.to_numpy(value))
        except ValueError as error:
            raise DataError(f"{label} is not one tensor: {error}") from None
    return Inline(label=label, values=value)


def to_source_by_sample(value: Any, label: str, *, is_typed: bool = False) -> Source:
    """Wrap a value in memory that may be a map, or have an item of any size for each sample."""
    if not (isinstance(value, Mapping) or uneven.is_uneven(value)):
        return to_source(value, label)
    try:
        read = uneven.as_value(value)
    except ValueError as error:
        raise DataError(f"{label}: {error}") from None
    return Ready(label=label, value=PerSample(read) if isinstance(read, list) else read, is_typed=is_typed)


def _load_npy(path: Path) -> Array:
    array = np.load(path, mmap_mode="r" if path.stat().st_size >= _MAPPED_FROM else None, allow_pickle=False)
    if not isinstance(array, np.ndarray):
        raise DataError("it is an .npz archive; rename it")
    if array.dtype.names and not are_columns(array.dtype.names):
        raise DataError("it holds records, not a tensor")
    if isinstance(array, np.memmap):  # numpy has checked the file, but its own map would keep it open.
        return np.ndarray(array.shape, array.dtype, _load_bytes(path), array.offset, array.strides)
    return array


def _read_npy(path: Path) -> Contents:
    return {"": _wrap_array(_load_npy(path), str(path))}


def _wrap_array(array: Array | dict[str, Array], label: str) -> Source:
    if isinstance(array, dict):
        return UnevenSource(label=label, columns=array)
    if array.dtype.names and are_columns(array.dtype.names):
        return UnevenSource(label=label, columns={name: array[name][0] for name in array.dtype.names})
    return Stored(label=label, array=array)


def _read_npz(path: Path) -> Contents:
    contents: Contents = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as stream:
                if member.file_size < _MAPPED_FROM:
                    array = np.lib.format.read_array(stream, allow_pickle=False)
                else:  # An archive can't be mapped, but its unpacked member can, even once deleted.
                    with tempfile.NamedTemporaryFile() as unpacked:
                        shutil.copyfileobj(stream, unpacked)
                        unpacked.flush()
                        array = _load_npy(Path(unpacked.name))
            name = member.filename.removesuffix(".npy")
            contents[name] = _wrap_array(array, f"{path}[{name}]")
    return contents


def _load_bytes(path: Path) -> Array:
    with path.open("rb") as file:
        return map_bytes(file) if path.stat().st_size >= _MAPPED_FROM else np.fromfile(file, np.uint8)


def _read_raw(path: Path) -> Contents:
    return {"": Raw(label=str(path), raw=_load_bytes(path))}


def _read_safetensors(path: Path) -> Contents:
    import safetensors

    # The library checks the file, but copies what it reads and knows no float8 for numpy.
    with safetensors.safe_open(path, "numpy") as checked:
        names = checked.keys()
    raw = _load_bytes(path)
    start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    header = json.loads(raw[8:start].tobytes())
    tensors = {}
    for name in names:
        entry = header[name]
        dtype = dtypes.parse(_SAFETENSORS_DTYPES.get(entry["dtype"], entry["dtype"]))
        tensors[name] = packing.from_bytes(raw[start:][slice(*entry["data_offsets"])], dtype, tuple(entry["shape"]))
    return {name: _wrap_array(array, f"{path}[{name}]") for name, array in regroup(tensors).items()}


def _read_pb(path: Path) -> Contents:
    name, value = onnx_values.read_pb(path)
    return {name: to_source(value, str(path))}


def _read_pt(path: Path) -> Contents:
    try:
        import torch
    except ImportError:
        raise DataError("reading it needs PyTorch: pip install torch") from None
    try:
        value = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:
        if "Weights only" in str(error):
            raise DataError("it holds more than tensors, and pickled objects are never loaded") from None
        raise
    if isinstance(value, list | tuple):
        value = {f"output_{i}": item for i, item in enumerate(value)}
    return _to_contents(value, path)


def _read_json(path: Path) -> Contents:
    value = load_json(path)
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        if len(value) > 1 and not any(isinstance(each, np.ndarray) for each in value[0].values()):
            return _to_contents(value, path)  # It has an item for each sample, such as its boxes.
        if len(value) > 1:
            raise DataError(f"it holds {len(value)} iterations; read it with `dataset: {{format: polygraphy}}`")
        value = value[0]
    return _to_contents(value, path)


def _to_contents(value: Any, path: Path) -> Contents:
    if isinstance(value, dict) and not are_columns(value):
        return {str(name): to_source(item, f"{path}[{name}]") for name, item in value.items()}
    return {"": to_source(value, str(path))}


_READERS: dict[str, Callable[[Path], Contents]] = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".safetensors": _read_safetensors,
    ".pb": _read_pb,
    ".bin": _read_raw,
    ".raw": _read_raw,
    ".pt": _read_pt,
    ".pth": _read_pt,
    ".json": _read_json,
}
SUFFIXES = (*_READERS, *_TABLES)


def _decode_polygraphy(entry: dict[str, Any]) -> Any:
    """Decode one object for `json.load`: arrays come out as arrays, and results as a list of iterations."""
    match entry.get(POLYGRAPHY_TAG):
        case None:
            return entry
        case "ndarray":
            return np.load(io.BytesIO(base64.b64decode(entry["array"], validate=True)), allow_pickle=False)
        case "LazyArray" | "LazyNumpyArray":
            return entry["values"]
        case "IterationResult":
            return entry["outputs"]
        case "RunResults":
            if len(runners := [name for name, _ in entry["lst"]]) != 1:
                raise DataError(f"it holds the results of {listing(runners)}; save one runner's")
            return entry["lst"][0][1]
        case "Tensor":
            raise DataError("it holds a torch tensor as a pickle, which is never loaded; save numpy arrays")
        case other:
            raise DataError(f"it holds Polygraphy's {other}, which is not a tensor")
