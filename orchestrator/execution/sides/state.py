"""Under `state: {INPUT: OUTPUT}`, each batch is fed the last one's output, and the first is fed zeros."""

import math
from collections.abc import Mapping

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape, suggest, to_flow_yaml
from orchestrator.execution.outputs.flattening import flatten
from orchestrator.plan.side_keys import CarrySpec
from orchestrator.specs.tensor_specs import MOST_GENERATED_BYTES
from orchestrator.tensors.plain.signature import Signature, TensorInfo, copy_value, index_by_name
from orchestrator.tensors.sources import Source


class CarriedState:
    def __init__(self, specs: Mapping[str, CarrySpec], signature: Signature) -> None:
        self._specs, self._signature = specs, signature
        declared = index_by_name(signature) if specs else {}
        self._infos = {name: declared.get(name) or TensorInfo(name) for name in specs}
        self.reset()

    def reset(self) -> None:
        self._values: Values = {}
        self._guessed: dict[str, tuple[int, ...]] = {}  # Shapes in which an open size was taken for the batch's.
        self.rows: int | None = None  # The first batch's, if the state has a part for each row.

    def build_inputs(self, fed: Values, rows: int) -> Values:
        if self._values:
            return dict(copy_value(self._values))
        sizes = {
            size: given
            for info in self._signature or ()
            for size, given in zip(info.shape or (), getattr(fed.get(info.name), "shape", ()), strict=False)
            if isinstance(size, str)
        }
        self.rows, self._guessed = None, {}
        return {name: self._make_zeros(name, sizes, rows) for name in self._specs}

    def _make_zeros(self, name: str, sizes: dict[str, int], rows: int) -> Array:
        spec, info = self._specs[name], self._infos[name]
        if info.container in ("sequence", "map"):
            raise DataError(f"`state` carries only tensors, and input {name!r} is a {info.container}")
        declared = (info.shape or ()) if spec.shape is None else spec.shape
        known = [sizes.get(size) if isinstance(size, str) else size for size in declared]
        if known.count(None) > 1:
            raise self._ask_for_shape(name, f"its shape is {format_shape(declared)}")
        shape = tuple(rows if size is None else size for size in known)
        if None in known:
            self._guessed[name] = shape
        if any(not isinstance(size, int) and given == rows for size, given in zip(declared, shape, strict=True)):
            self.rows = rows
        stated = dtypes.parse(spec.dtype) if spec.dtype else None
        dtype = next(each for each in (stated, info.dtype, info.floats_as, np.dtype(np.float32)) if each is not None)
        if math.prod(shape) * dtype.itemsize > MOST_GENERATED_BYTES:
            raise DataError(f"`state` for {name!r}: {format_shape(shape)} is past the limit of 8 GiB")
        if not info.accepts(zeros := np.zeros(shape, dtype)):
            raise DataError(f"`state` starts with zeros of {TensorInfo.of(zeros).type_text}, and the input is {info}")
        return zeros

    def take(self, outputs: Values) -> None:
        outputs = flatten(outputs, [spec.source for spec in self._specs.values()])
        for name, spec in self._specs.items():
            if spec.source not in outputs:
                advice = suggest(spec.source, outputs)
                raise DataError(f"`state` names {spec.source!r}, which is not an output; {advice}")
            info, value = self._infos[name], outputs[spec.source]
            if isinstance(value, Source):
                shape = tuple(spec.shape) if spec.shape else None
                value = value.read(TensorInfo(name, dtypes.parse(spec.dtype or "float32"), shape))
            if not info.accepts(value):
                raise DataError(f"`state` feeds back {TensorInfo.of(value, spec.source)}, and the input is {info}")
            if name in self._guessed and value.shape != self._guessed[name]:
                why = f"its open size is not the batch's, since it came back as {format_shape(value.shape)}"
                raise self._ask_for_shape(name, why)
            self._values[name] = value
        self._guessed = {}

    def _ask_for_shape(self, name: str, why: str) -> DataError:
        example = to_flow_yaml({name: {"from": self._specs[name].source, "shape": ["…"]}}).replace('"…"', "…")
        return DataError(f"the first zeros for input {name!r} can't be made: {why}; write `state: {example}`")
