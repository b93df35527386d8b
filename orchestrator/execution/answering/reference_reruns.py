"""Has the reference answer a batch again for mode `rounding`: in float64, and on inputs that are changed a little."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import numpy as np

from orchestrator.checks.reruns import Nudged
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import CaseError, DataError, describe
from orchestrator.execution.answering.answerer import Answerer
from orchestrator.execution.batches.side_batch import CaseBatch, SideBatch

_SHAKES = 8
_MUST_TAKE_FLOAT64 = "mode rounding runs it in float64 too, so it must compute in its inputs' dtype"


class ReferenceReruns:
    """It follows the protocol `Reruns`. Nothing runs until it is asked for."""

    def __init__(
        self, reference: Answerer, in_float64: Answerer, batch: CaseBatch, name_outputs: Callable[[Values], Values]
    ) -> None:
        side = reference.side
        if side.carries_state or not isinstance(batch.for_reference, SideBatch):
            why = "its `state` would go on" if side.carries_state else "it has batches of its own"
            raise DataError(f"mode rounding runs the reference several times on a batch, and {why}; name another mode")
        self._reference, self._in_float64, self._name_outputs = reference, in_float64, name_outputs
        self._job, self._batch, self._own = side.job, batch, batch.for_reference

    def _answer(self, answerer: Answerer, changed: Values) -> Values:
        batch = self._batch._replace(for_reference=self._own._replace(inputs=self._own.inputs | changed))
        with self._job.setting_findings_aside():
            answerer.reset()
            outputs = self._name_outputs(answerer.answer(batch).own)
        self._job.enter("comparing", "run")
        return outputs

    def _try(self, answerer: Answerer, changed: Values) -> Values | None:
        """Return None if it refuses inputs that the case never asked for."""
        try:
            return self._answer(answerer, changed)
        except Exception as error:
            if isinstance(error, MemoryError) or not answerer.side.host.is_alive:
                raise
        self._job.enter("comparing", "run")
        return None

    @functools.cached_property
    def truth(self) -> Values:
        try:
            return self._answer(self._in_float64, {})
        except (CaseError, MemoryError):
            raise
        except Exception as error:
            raise CaseError("run", f"{describe(error)}; {_MUST_TAKE_FLOAT64}") from error

    @functools.cached_property
    def _floats(self) -> dict[str, Array]:
        """These are the inputs that have digits to lose. Whole numbers may be a mask, or indices."""
        tensors = ((name, x) for name, x in self._own.inputs.items() if isinstance(x, np.ndarray) and x.size)
        return {name: x for name, x in tensors if dtypes.kind_of(x.dtype) in ("float", "complex") and _has_digits(x)}

    @property
    def input_unit(self) -> float:
        return max((float(dtypes.get_float_info(x.dtype).eps) / 2 for x in self._floats.values()), default=1)

    def shake(self) -> Iterator[tuple[Values, Values]]:
        random = np.random.RandomState(0)
        for _ in range(_SHAKES if self._floats else 0):
            moved = {name: _move_by_a_step(value, random) for name, value in self._floats.items()}
            if (own := self._try(self._reference, moved)) and (truth := self._try(self._in_float64, moved)):
                yield own, truth

    def nudge(self) -> Iterator[Nudged]:
        for name, value in self._floats.items():
            changed = value.copy()
            with contextlib.suppress(ValueError):  # All its values are NaN.
                at = np.nanargmax(dtypes.widen(changed).real)
                changed.flat[at] = changed.flat[at] * 0.75
            if outputs := self._try(self._in_float64, {name: changed}):
                yield Nudged(value.shape, outputs)

    def drop_signs(self) -> Values | None:
        return self._try(self._in_float64, {name: np.abs(x).astype(x.dtype) for name, x in self._floats.items()})


def _has_digits(value: Array) -> bool:
    wide = dtypes.widen(value)
    return bool((np.isfinite(wide) & (wide != np.rint(wide))).any())


def _move_by_a_step(value: Array, random: np.random.RandomState) -> Array:
    """Move each element to a neighbour in its dtype, or leave it. Zeros stay, and nothing becomes infinite."""
    moved = value.copy()
    parts = moved.reshape(-1).view(value.real.dtype) if value.dtype.kind == "c" else moved.reshape(-1)
    stepped = parts.copy()
    bits = stepped.view(f"i{parts.itemsize}")
    bits += random.randint(-1, 2, bits.shape, np.int8)
    with np.errstate(invalid="ignore"):
        np.copyto(parts, stepped, where=np.isfinite(stepped) & np.isfinite(parts) & (parts != 0))
    return moved
