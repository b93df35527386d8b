"""Says which data each input of a side takes, and converts it on the way."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, PerSample, Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape, listing, suggest
from orchestrator.datasets.batches import Picture, count_rows
from orchestrator.datasets.processors import PROCESSED_INPUTS
from orchestrator.execution.batches.side_batch import SideBatch, has_rows
from orchestrator.plan.plans import SidePlan
from orchestrator.plan.side_keys import FeedSpec
from orchestrator.runtimes.decoding.cache_ports import CachePorts
from orchestrator.tensors.plain.signature import Signature, TensorInfo, copy_value, find_info, undo_transpose
from orchestrator.tensors.plain.token_inputs import CACHE_POSITIONS, IDS, KEPT_LOGITS, MASK, POSITIONS, TYPES

_AS_IT_IS = FeedSpec()
# A model may take so many copies of these. Qwen's positions count time, height and width, which are one for text.
_COPIES = {POSITIONS: 3, **dict.fromkeys(KEPT_LOGITS, 1)}
T = TypeVar("T")


class MisfitError(DataError):
    """The data doesn't fit a side. `misfit.explain` adds what the user needs to mend that."""


class Feed:
    def __init__(self, plan: SidePlan, signature: Signature, masks: Collection[str]) -> None:
        self.signature, self._masks = signature, masks
        self.stated = _key_by_declared_name(plan.feed or {}, signature, "feed")
        self.carried = _key_by_declared_name(plan.carried, signature, "state")
        self.inputs = None if signature is None else [info for info in signature if info.name not in self.carried]
        self.wants = None if self.inputs is None else [self._describe_data(info) for info in self.inputs]
        self.cache = CachePorts(signature)
        self.other: Feed | None = None  # This is the other side's.
        self.has_processor = False  # If so, its pixels or sound go to a lone input of any name.

    @property
    def required_data(self) -> set[str]:
        return {self._describe_data(x).name for x in self.inputs or () if x.required or x.name in self.stated}

    def _describe_data(self, info: TensorInfo) -> TensorInfo:
        """Describe the data that would become this input."""
        if (spec := self.stated.get(info.name)) is None:
            return info
        info = dataclasses.replace(info, name=spec.source or info.name, aliases=())
        if spec.transpose is not None and info.shape is not None:
            fits = len(spec.transpose) == len(info.shape)
            info = dataclasses.replace(info, shape=undo_transpose(info.shape, spec.transpose) if fits else None)
        if spec.dtype:
            info = dataclasses.replace(info, dtype=None, also_takes=None, floats_as=np.dtype(np.float32))
        return info

    def takes_by_name(self, name: str) -> bool:
        return self.wants is None or any(name in (info.name, *info.aliases) for info in self.wants)

    def find_stated_cache(self, data: Collection[str]) -> frozenset[str]:
        """Return the inputs for a decoder's cache that the case itself supplies."""
        return self.cache.names.intersection([*data, *self.stated, *self.carried])

    def find_supplied(self, data: Collection[str]) -> frozenset[str]:
        """Return the inputs for a cache that the case leaves to us, which are all or none."""
        return frozenset() if self.find_stated_cache(data) else self.cache.names

    def map_sources(self, data: Collection[str]) -> dict[str, str]:
        """Return the name of the data for each input, whether there is such data or not."""
        stated = {name: spec.source or name for name, spec in self.stated.items()}
        if self.inputs is None:
            spoken_for = {*stated, *stated.values(), *self.carried}
            return stated | {name: name for name in data if name not in spoken_for}
        sources = {
            info.name: next((name for name in (info.name, *info.aliases) if name in data), info.name)
            for info in self.inputs
        } | stated
        required = [info.name for info in self.inputs if info.required]
        lone = [name for name in data if name not in self._masks]
        if len(required) == len(lone) == 1 and required[0] not in stated and sources[required[0]] not in data:
            is_free = lone[0] not in sources.values() and lone[0] not in self.carried
            if is_free and self.other and self.other.takes_by_name(lone[0]):
                sources[required[0]] = lone[0]
        if self.has_processor:
            unfed = [name for name in required if name not in stated and sources[name] not in data]
            spare = [name for name in PROCESSED_INPUTS if name in data and name not in sources.values()]
            if len(unfed) == len(spare) == 1 and unfed[0] not in (*PROCESSED_INPUTS, IDS):
                sources[unfed[0]] = spare[0]
        return sources

    def to_data_shapes(self, shapes: Mapping[str, list[int]], data: Collection[str]) -> dict[str, list[int]]:
        """Turn shapes that go by the names of the data or of the inputs into those of the data."""
        sources, found = self.map_sources(data), {}
        for name, shape in shapes.items():
            order = self.stated.get(name, _AS_IT_IS).transpose
            if name not in sources or (name in data and sources[name] != name):
                found[name] = shape
            elif order is not None and len(order) == len(shape):
                found[sources[name]] = list(undo_transpose(shape, order))
            else:
                found[sources[name]] = shape
        return found

    def _read_first_sizes(self, data: Values) -> dict[str, int | None]:
        """Return the declared first size, or None if it is open, for all data that has a row for each sample."""
        sources, rows = self.map_sources(data), count_rows(data)
        shapes = {sources[info.name]: x.shape for info, x in zip(self.inputs or (), self.wants or (), strict=True)}
        sizes = {name: shape[0] for name in data if (shape := shapes.get(name)) and has_rows(data[name], rows)}
        return {name: size if isinstance(size, int) else None for name, size in sizes.items()}

    def find_fixed_rows(self, data: Values) -> int | None:
        """Return the batch size, if the model has fixed it."""
        return next(iter(self._read_first_sizes(data).values()), None)

    def find_constants(self, data: Values) -> set[str]:
        """Return the data for inputs whose first size is fixed, and not as the batch's is."""
        batch_size = self.find_fixed_rows(data)
        return {name for name, size in self._read_first_sizes(data).items() if size not in (None, batch_size)}

    @property
    def fixed_length(self) -> int | None:
        """The model takes only texts of this many tokens."""
        shape = find_info(IDS, self.wants).shape
        return shape[1] if shape and len(shape) == 2 and isinstance(shape[1], int) else None

    def adapt(self, batch: SideBatch) -> Values:
        """Return the side's own copy, since a model may overwrite its inputs."""
        inputs, unfed, unfit = {}, [], []
        declared, supplied = {info.name: info for info in self.inputs or ()}, self.find_supplied(batch.inputs)
        for name, source in self.map_sources(batch.inputs).items():
            if name in supplied:
                continue
            info = declared.get(name) or TensorInfo(name)
            is_needed = info.required or name in self.stated
            if source in batch.inputs:
                inputs[name] = self._convert(batch.inputs[source], info, batch, source)
            elif is_needed and (value := derive_input(source, batch, for_a_decoder=bool(supplied))) is not None:
                inputs[name] = self._convert(value, info, batch, source)
            elif name in self.stated:
                raise MisfitError(f"`feed` gives {name!r} the data {source!r}; {suggest(source, batch.inputs)}")
            elif is_needed:
                unfed.append(repr(name))
            if isinstance(inputs.get(name), PerSample) and not info.accepts(inputs[name]):
                unfit.append(f"the samples for {name!r} differ in shape; set `batch: 1`, or pad them in `preprocess`")
            elif name in inputs and not info.accepts(inputs[name]):
                unfit.append(f"{name!r} can't take {TensorInfo.of(inputs[name]).type_text}")
        if unfed:
            unfit.insert(0, f"nothing feeds {listing(unfed)}")
        if unfit:
            raise MisfitError("; ".join(unfit))
        return inputs

    def _convert(self, value: Any, info: TensorInfo, batch: SideBatch, source: str) -> Any:
        spec = self.stated.get(info.name, _AS_IT_IS)
        if not isinstance(value, np.ndarray):
            if spec.transpose is not None or spec.dtype:
                raise DataError(f"`feed` can change only a tensor, and {source!r} is not one")
            return copy_value(value)
        dtype = dtypes.parse(spec.dtype) if spec.dtype else None
        rank = len(spec.transpose) if spec.transpose is not None else info.shape and len(info.shape)
        if batch.form.picture and batch.form.picture.name == source:
            takes_bytes = np.uint8 in ((info.dtype, info.also_takes) if dtype is None else (dtype,))
            value = _to_picture(value, batch.form.picture, rank == 3, takes_bytes=takes_bytes)
            dtype = value.dtype if dtype is None and takes_bytes and value.dtype == np.uint8 else dtype
        if dtype is None and (source in batch.form.adaptable or source not in batch.inputs):
            dtype = info.dtype
        if value.dtype == dtypes.TEXT and value.ndim == 1 and rank == 2:
            value = value[:, None]
        if source in _COPIES and rank == value.ndim + 1 and (info.shape or [None])[0] == _COPIES[source]:
            value = np.stack([value] * _COPIES[source])
        if spec.transpose is not None:
            if len(spec.transpose) != value.ndim:
                raise MisfitError(f"`transpose` is {spec.transpose}, and {source!r} is {format_shape(value.shape)}")
            value = value.transpose(spec.transpose)
        try:
            return copy_value(value if dtype is None else dtypes.convert(value, dtype))
        except DataError as error:
            raise DataError(f"input {info.name!r}: {error}") from None


def derive_input(name: str, batch: SideBatch, *, for_a_decoder: bool) -> Array | None:
    """Make an input that follows from the tokens."""
    real, ids = batch.real, batch.inputs.get(IDS)
    shape = ids.shape if isinstance(ids, np.ndarray) and ids.ndim == 2 else None
    if real is None and shape:
        real = np.ones(shape, bool)
    if name == POSITIONS and real is not None and real.size:  # They count from each text's first real token.
        return np.asarray(np.arange(real.shape[1]) - real.argmax(axis=1)[:, None], np.int64).clip(min=0)
    if name in KEPT_LOGITS and shape:
        return np.array(0)
    if not (for_a_decoder and shape) or real is None:
        return None
    derived = {MASK: real.astype(np.int64), TYPES: np.zeros(shape, np.int64), CACHE_POSITIONS: np.arange(shape[1])}
    return derived.get(name)


def _to_picture(pixels: Array, picture: Picture, has_no_channels: bool, *, takes_bytes: bool) -> Array:
    if has_no_channels and picture.grey_axis is not None and pixels.ndim == 4:
        pixels = pixels.squeeze(picture.grey_axis)
    return np.rint(pixels * 255).astype(np.uint8) if takes_bytes and picture.is_unit_range else pixels


def _key_by_declared_name(specs: Mapping[str, T], signature: Signature, key: str) -> dict[str, T]:
    if signature is None or not specs:
        return dict(specs)
    by_any_name = {alias: info.name for info in signature for alias in info.aliases}
    by_any_name |= {info.name: info.name for info in signature}
    for name in (name for name in specs if name not in by_any_name):
        raise DataError(f"`{key}` names {name!r}, which is not an input; {suggest(name, (x.name for x in signature))}")
    return {by_any_name[name]: spec for name, spec in specs.items()}
