"""Name element types, sort them into families, and convert between them without silent loss."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal, Union

import numpy as np

from orchestrator.common.disk_arrays import is_on_disk, iter_pieces
from orchestrator.common.errors import DataError
from orchestrator.common.wording import suggest

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
    DType = np.dtype[Any]
else:  # A far end's numpy may be older than its typing.
    Array, DType = np.ndarray, np.dtype
Kind = Literal["bool", "int", "float", "complex", "str"]

# A tensor, or what else a model may take or give: a sequence, a map, or an absent optional.
Value = Union[Array, list[Any], dict[Any, Any], None]
Values = dict[str, Any]


class PerSample(list[Any]):
    """This holds a batch as one item for each sample, where no single tensor can hold the samples."""


Labels = Union[Array, PerSample]
LabelKind = Literal["class", "number", "text"]

TEXT = np.dtype(object)
_PLAIN_NUMBERS = frozenset({bool, int, float})
NARROW_BITS = {
    "bfloat16": 16,
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"), 8),
    **dict.fromkeys(("float6_e2m3fn", "float6_e3m2fn"), 6),
    **dict.fromkeys(("float4_e2m1fn", "int4", "uint4"), 4),
    **dict.fromkeys(("int2", "uint2"), 2),
}
NAMES = (
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128", "str"),
    *NARROW_BITS,
)


@functools.cache
def parse(name: str) -> DType:
    name = name.strip().lower()
    if name not in NAMES:
        raise DataError(f"unknown dtype {name!r}; {suggest(name, NAMES)}")
    if name not in NARROW_BITS:
        return TEXT if name == "str" else np.dtype(name)
    try:
        import ml_dtypes

        narrow: DType = np.dtype(getattr(ml_dtypes, name))
    except (ImportError, AttributeError):  # As at a far end. A structure with one field of that name stands in.
        narrow = np.dtype([(name, np.uint16 if NARROW_BITS[name] == 16 else np.uint8)])
    return narrow


@functools.cache
def name_of(dtype: DType) -> str:
    if dtype.names and dtype.names[0] in NARROW_BITS:
        return dtype.names[0]
    return "str" if dtype.kind in "OUST" else dtype.name


@functools.cache
def kind_of(dtype: DType) -> Kind:
    name = name_of(dtype)
    kinds: tuple[Kind, ...] = ("bool", "int", "float", "complex", "str")
    for kind in kinds:
        if kind in name and dtype.type not in (np.longdouble, np.clongdouble):
            return kind
    raise DataError(f"dtype {dtype} is not a dtype that can be judged")


@functools.cache
def is_narrow(dtype: DType) -> bool:
    """Tell whether numpy knows this type only through ml_dtypes."""
    return name_of(dtype) in NARROW_BITS


@functools.cache
def is_narrow_float(dtype: DType) -> bool:
    """Tell whether it is a float of fewer than 32 bits, which rounds most numbers that people type."""
    return dtype.itemsize < 4 and "float" in name_of(dtype)


def get_integer_range(dtype: DType) -> tuple[int, int]:
    name = name_of(dtype)
    if name == "bool":
        return 0, 1
    bits = NARROW_BITS.get(name, 8 * dtype.itemsize)
    return (0, 2**bits - 1) if name.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def get_float_info(dtype: DType) -> Any:
    if not is_narrow(dtype):  # Importing ml_dtypes may take a second.
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


def holds_nan(value: object) -> bool:
    """Tell whether NaN stands anywhere in a tensor, a sequence or a map."""
    if isinstance(value, (list, dict)):
        return any(map(holds_nan, value.values() if isinstance(value, dict) else value))
    if not (
        isinstance(value, np.ndarray) and value.size and (value.dtype.kind in "fc" or is_narrow_float(value.dtype))
    ):
        return False
    if is_on_disk(value):
        return any(holds_nan(piece) for (piece,) in iter_pieces(value))
    with np.errstate(invalid="ignore"):
        if value.dtype.type in (np.float32, np.float64):  # The maximum is NaN if any value is, and needs no copy.
            return bool(np.isnan(value.max()))
        pieces = np.nditer(value, ["external_loop", "buffered"], buffersize=1 << 16)
        return any(np.isnan(piece).any() for piece in pieces)


def are_identical(first: Any, second: Any) -> bool:
    """Tell whether two tensors, sequences or maps hold the same values. NaN equals NaN here."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(are_identical(item, second[key]) for key, item in first.items())
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        return len(first) == len(second) and all(map(are_identical, first, second))
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
        return first is second or (
            isinstance(first, (str, int, float, np.generic)) and type(first) is type(second) and bool(first == second)
        )
    if first.dtype != second.dtype or first.shape != second.shape:
        return False
    if is_on_disk(first) or is_on_disk(second):
        return all(are_identical(*pieces) for pieces in iter_pieces(first, second))
    first, second = widen(first), widen(second)
    return np.array_equal(first, second) or (holds_nan(first) and np.array_equal(first, second, equal_nan=True))


def count_items(value: Any) -> int | None:
    """Return the length of a list or of a tensor's first axis, and None for anything else."""
    return len(value) if isinstance(value, list) or getattr(value, "ndim", False) else None


def get_item(value: Any, index: int) -> Any:
    """Return one item. That of a tensor is a tensor, even with no axes."""
    return value[index] if isinstance(value, list) else value[index, ...]


def iter_items(value: Any) -> Iterator[Any]:
    return (get_item(value, index) for index in range(len(value)))


def index_parts(value: object) -> dict[Any, Any]:
    """Return a map's items by their keys, or a sequence's by their positions. Any other value has none."""
    return dict(enumerate(value)) if isinstance(value, list) else value if isinstance(value, dict) else {}


def map_parts(function: Callable[[Any], Any], value: Union[list[Any], dict[Any, Any]]) -> Any:
    """Apply a function to each item of a sequence or a map, and return one of the same kind."""
    if isinstance(value, dict):
        return {key: function(item) for key, item in value.items()}
    return type(value)(map(function, value))


def sort_by_key(values: dict[Any, Any]) -> list[tuple[Any, Any]]:
    """Return a map's items, with numbers as keys in their own order even where they are spelt as text."""
    return sorted(values.items(), key=lambda item: (0, int(key)) if (key := str(item[0])).isdecimal() else (1, key))


def is_list_of_maps(value: object) -> bool:
    """Tell whether it is a map for each sample, as the scores of a converted scikit-learn classifier are."""
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def as_matrix(value: Any) -> Any:
    """Turn a list of maps into rows, in the order of their keys. Any other value stays as it is."""
    if not is_list_of_maps(value) or any(item.keys() != value[0].keys() for item in value):
        return value
    rows = [[each for _, each in sort_by_key(item)] for item in value]
    is_flat = rows[0] and all(isinstance(each, np.ndarray) and not each.ndim for row in rows for each in row)
    return np.stack([np.stack(row) for row in rows]) if is_flat else value


def widen(array: Array) -> Array:
    """Return the same values, in a type that numpy can sort and compute with."""
    if array.dtype.names == ("bfloat16",):
        return np.asarray(array["bfloat16"].astype(np.uint32) << 16).view(np.float32)
    if is_narrow(array.dtype):
        return array.astype(np.float32 if kind_of(array.dtype) == "float" else np.int8)
    return array


def to_native(array: Array) -> Array:
    """Convert to this machine's byte order, and text to `str` objects: runtimes misread anything else."""
    if array.dtype.kind in "OUST":
        items = array.ravel().tolist()
        if not all(isinstance(item, (str, bytes)) for item in items):
            raise DataError("an array of Python objects is not a tensor")
        texts = [item.decode(errors="backslashreplace") if isinstance(item, bytes) else item for item in items]
        return np.array(texts, TEXT).reshape(array.shape)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def to_numpy(value: Any) -> Array:
    """Make an array from an array, a scalar, nested lists, or a torch tensor on any device."""
    if type(value).__module__.startswith("torch"):
        tensor = value.detach().cpu().resolve_conj()
        tensor = tensor.dequantize() if tensor.is_quantized else tensor
        name = str(tensor.dtype).removeprefix("torch.")
        if name not in NARROW_BITS:
            return np.asarray(tensor.numpy())
        import torch

        return np.asarray(tensor.view(torch.int16 if name == "bfloat16" else torch.uint8).numpy()).view(parse(name))
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise DataError("a masked array hides values; fill it first")
    array = np.asarray(value)
    if array.dtype.kind == "U" and array is not value and any(item != item for item in np.asarray(value, TEXT).flat):
        raise DataError("NaN stands among texts, so one of them is missing")  # numpy would spell it "nan".
    return to_native(array)


def infer_dtype(values: Array) -> DType:
    """Choose the type for numbers that came with none, when there is nothing else to go by."""
    if values.dtype != TEXT:
        return values.dtype
    types = set(map(type, values.flat))
    if str in types:
        return TEXT
    if types == {bool}:
        return np.dtype(bool)
    if types and types <= {int, bool}:
        return np.dtype(np.uint64 if values.max() >= 2**63 else np.int64)
    return np.dtype(np.complex128 if complex in types else np.float64)


def convert(values: Array, dtype: DType) -> Array:
    """Convert numbers to `dtype`. Floats may round, but no fraction is dropped and nothing wraps or overflows."""
    kind = kind_of(dtype)
    if kind == "str":
        if values.dtype != TEXT or not all(isinstance(item, str) for item in values.flat):
            raise DataError("numbers can't be used as text; put them in quotes")
        return values
    if values.dtype == dtype:
        return values
    if values.dtype == TEXT and not _PLAIN_NUMBERS.issuperset(map(type, values.flat)):
        values = np.array([_as_number(item, kind) for item in values.flat], TEXT).reshape(values.shape)
    elif kind_of(values.dtype) == "complex" and kind != "complex":
        raise DataError(f"complex values don't fit {name_of(dtype)}")
    with np.errstate(all="ignore"):
        return _to_integers(widen(values), dtype) if kind in ("bool", "int") else _to_floats(values, dtype)


def _as_number(item: object, kind: Kind) -> object:
    if isinstance(item, (bool, int, float)):
        return item
    if isinstance(item, str):
        try:
            if kind == "complex":
                return complex(item.replace(" ", ""))
            if not np.isfinite(float(item)):
                return float(item)
        except ValueError:
            pass
    raise DataError(f"{item!r} is not a number")


def _to_integers(values: Array, dtype: DType) -> Array:
    low, high = get_integer_range(dtype)
    if values.dtype.kind == "b":
        values = values.astype(np.uint8)
    fits = np.asarray((values >= low) & (values < high + 1), bool)
    if values.dtype.kind not in "iu":
        fits &= np.asarray(values % 1 == 0, bool)
    _require_fit(values, fits, f"{name_of(dtype)}, which holds whole numbers from {low} to {high}")
    return values.astype(np.int8 if is_narrow(dtype) else dtype).astype(dtype, copy=False)


def _to_floats(values: Array, dtype: DType) -> Array:
    try:
        wide = values.astype(np.complex128 if kind_of(dtype) == "complex" else np.float64, copy=False)
    except OverflowError:
        raise DataError(f"a number is too large for {name_of(dtype)}") from None
    result = wide.astype(dtype)
    if not is_narrow(dtype) and np.isfinite(result).all():
        return result
    fits = (np.isfinite(result) == np.isfinite(wide)) & (np.isnan(result) == np.isnan(wide))
    if NARROW_BITS.get(name_of(dtype), 8) < 8:  # These saturate in place of overflowing.
        fits &= np.abs(wide) <= float(get_float_info(dtype).max)
    _require_fit(wide, fits, name_of(dtype))
    return result


def _require_fit(values: Array, fits: Array, target: str) -> None:
    if not fits.all():
        raise DataError(f"{values.flat[int(np.argmin(fits))]} doesn't fit {target}")
