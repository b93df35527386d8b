"""Makes the inputs of a sweep's trials. What a seed gives must never change, since reproducers count on it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Value, Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape, suggest
from orchestrator.datasets.batches import InputForm
from orchestrator.execution.on_host.placed_call import Filling, Guarding
from orchestrator.plan.sweep_keys import SweepSpec
from orchestrator.records.sweeps import Trial, ValueFamily
from orchestrator.specs.tensor_specs import TensorSpec
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.generators import Synthetic
from orchestrator.tensors.plain.signature import TensorInfo

# A family → for 32 bits or more, and then for 16: the factors and terms of its two variants, which take turns.
_VARIATIONS: dict[ValueFamily, tuple[tuple[tuple[float, float], ...], ...]] = {
    "large": (((100, 0), (100, 0)), ((10, 0), (40, 0))),
    "shifted": (((1, 1000), (1, -1000)), ((1, 3), (1, -3))),
    "tiny": (((0.001, 0), (0.001, 0)), ((0.01, 0), (0.01, 0))),
}
_FILLINGS: tuple[Filling, ...] = "nan", "highest", "nan", "lowest"
# Seeding takes longer than a small kernel, so so many trials cut their values from one stream, each further on.
_TRIALS_IN_A_STREAM, _STEP = 128, 61
_MOST_KEPT = 2**15  # For trials of up to so many values, a stream is varied once and kept.
Template = tuple[int | str, ...]


class _Input(ABC):
    template: Template = ()
    itemsize = 0
    can_vary = False

    def find_shape(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple([sizes[size] if isinstance(size, str) else size for size in self.template])

    @abstractmethod
    def make(self, trial: Trial) -> Value:
        """Return the trial's value, which nobody may write to."""


class _Stated(_Input):
    def __init__(self, value: Value) -> None:
        self._value = value

    def make(self, trial: Trial) -> Value:
        return self._value


class _Generated(_Input):
    def __init__(self, name: str, spec: TensorSpec, like: TensorInfo, sweep: SweepSpec) -> None:
        self._name, self._spec, self._like, self._seed = name, spec, like, sweep.seed
        self.template = _find_template(name, spec, like, sweep)
        self._one = self._draw((), 0)
        self.itemsize = self._one.itemsize

    def _draw(self, shape: tuple[int, ...], stream: int) -> Array:
        name, dtype = f"{self._name}:{self._seed}:{stream}", self._spec.dtype
        source = Synthetic(label=f"input {self._name!r}", spec=self._spec, name=name, shape=shape)
        source.dtype = dtypes.parse(dtype) if dtype else None
        return np.asarray(source.read(self._like))

    def make(self, trial: Trial) -> Value:
        return np.broadcast_to(self._one, self.find_shape(trial.sizes))


class _Random(_Generated):
    def __init__(self, name: str, spec: TensorSpec, like: TensorInfo, sweep: SweepSpec) -> None:
        super().__init__(name, spec, like, sweep)
        is_float = dtypes.kind_of(self._one.dtype) == "float" and self.itemsize > 1
        self.can_vary = is_float and spec.low is None and spec.high is None
        self._stream, self._stated = -1, self._one
        self._varied: dict[tuple[ValueFamily, int], Array] = {}

    def make(self, trial: Trial) -> Value:
        shape, variant = self.find_shape(trial.sizes), trial.draw // len(_FILLINGS) % 2
        family = trial.values.get(self._name, "stated") if self.can_vary else "stated"
        if self._spec.random == "softmax":  # Its rows can't be cut from a stream.
            values = self._vary(self._draw(shape, trial.draw), family, variant)
        else:
            values = self._cut(trial.draw, math.prod(shape), family, variant).reshape(shape)
        if family == "tiny" and variant and values.size:  # Several zeros would be ties, which a sort may break any way.
            values = values.copy()
            values.flat[trial.draw % values.size] = 0
        return values

    def _cut(self, draw: int, count: int, family: ValueFamily, variant: int) -> Array:
        stream, place = divmod(draw, _TRIALS_IN_A_STREAM)
        start = place * _STEP
        if stream != self._stream or start + count > len(self._stated):
            room = (_TRIALS_IN_A_STREAM - 1) * _STEP + count + min(3 * count, 2**13)
            self._stream, self._stated, self._varied = stream, self._draw((room,), stream), {}
        if count > _MOST_KEPT:
            return self._vary(self._stated[start : start + count], family, variant)
        if (key := (family, variant)) not in self._varied:
            self._varied[key] = self._vary(self._stated[: 2 * _MOST_KEPT], family, variant)
        return self._varied[key][start : start + count]

    def _vary(self, values: Array, family: ValueFamily, variant: int) -> Array:
        if family == "stated":
            return values
        factor, term = _VARIATIONS[family][self.itemsize < 4][variant]
        most = float(dtypes.get_float_info(values.dtype).max)
        with np.errstate(over="ignore"):
            return np.asarray((values.astype(np.float64) * factor + term).clip(-most, most)).astype(values.dtype)


def _find_template(name: str, spec: TensorSpec, like: TensorInfo, sweep: SweepSpec) -> Template:
    if (stated := like.shape if spec.shape is None else spec.shape) is None:
        raise DataError(f"input {name!r}: its shape is unknown; state `shape`, with the names of the sweep's `sizes`")
    template = []
    for axis, size in enumerate(stated):
        if size == -1 and like.shape is not None and len(like.shape) == len(stated):
            size = like.shape[axis]
        if size is None or size == -1 or (isinstance(size, str) and size not in sweep.sizes):
            advice = (
                "give it under the sweep's `sizes`" if isinstance(size, str) else "state `shape`, with a name there"
            )
            named = repr(size) if isinstance(size, str) else axis
            raise DataError(
                f"input {name!r}: dimension {named} of {format_shape(like.shape or stated)} is open; {advice}"
            )
        template.append(size)
    return tuple(template)


class TrialInputs:
    def __init__(self, sweep: SweepSpec, specs: dict[str, TensorSpec], opener: Opener) -> None:
        generated = {name: spec for name, spec in specs.items() if spec.is_generated}
        sources = opener.open_tensors({name: spec for name, spec in specs.items() if name not in generated}, "input")
        inputs: dict[str, _Input] = {name: _Stated(value) for name, value in opener.read_inputs(sources).items()}
        for name, spec in generated.items():
            inputs[name] = (_Random if spec.random else _Generated)(name, spec, opener.get_info(name), sweep)
        self._inputs = {name: inputs[name] for name in specs}
        used = {size for each in inputs.values() for size in each.template if isinstance(size, str)}
        for name in (name for name in sweep.sizes if name not in used):
            advice = suggest(name, used) if used else "the inputs have no open sizes, so the export may have fixed it"
            raise DataError(f"the sweep's size {name!r} is in no `shape`, and is no dynamic axis; {advice}")
        untyped = [name for name, spec in generated.items() if not spec.dtype]
        self._form = InputForm(frozenset([*untyped, *(name for name, x in sources.items() if x.own_dtype is None)]))
        self.stated_layouts = {name: spec.layout for name, spec in specs.items() if spec.layout}
        self.variable = [name for name, each in self._inputs.items() if each.can_vary]
        self.names = list(specs)
        self._guardings = [Guarding(filling, tuple(sweep.in_place)) for filling in _FILLINGS]

    def make(self, trial: Trial) -> Values:
        return {name: each.make(trial) for name, each in self._inputs.items()}

    def describe_form(self, trial: Trial) -> InputForm:
        return self._form._replace(layouts=self.stated_layouts | trial.layouts)

    def choose_guarding(self, trial: Trial) -> Guarding:
        return self._guardings[trial.draw % len(self._guardings)]

    def list_extents(self, sizes: Mapping[str, int]) -> list[tuple[int, int]]:
        """Return the number of elements, and the bytes of one, for each generated input."""
        return [(math.prod(each.find_shape(sizes)), each.itemsize) for each in self._inputs.values() if each.itemsize]
