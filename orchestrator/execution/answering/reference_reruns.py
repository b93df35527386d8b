"""Has the reference answer a batch again for mode `rounding`: in float64, and on inputs that are changed a little."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from orchestrator.checks.reruns import STIRRED_STEPS, Nudged
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import CaseError, DataError, describe
from orchestrator.execution.answering.answerer import Answerer
from orchestrator.execution.batches.side_batch import CaseBatch, SideBatch

_SHAKES = 8
_ODD = np.uint64(0x9E3779B97F4A7C15)  # A product with it spreads each bit over the higher ones.
_MUST_TAKE_FLOAT64 = (
    "mode rounding runs it in float64 too, so it must compute in its inputs' dtype, "
    "and a module's tensors must be parameters or buffers"
)


class ReferenceReruns:
    """It follows the protocol `Reruns`. Nothing runs until it is asked for."""

    def __init__(
        self, reference: Answerer, in_float64: Answerer, batch: CaseBatch, name_outputs: Callable[[Values], Values]
    ) -> None:
        side = reference.side
        is_in_a_stream = side.carries_state and (side.job.plan.dataset or side.plan.state)
        if is_in_a_stream or not isinstance(batch.for_reference, SideBatch):
            why = "its `state` would go on" if is_in_a_stream else "it has batches of its own"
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
        return {name: x for name, x in tensors if _has_digits(x)}

    def shake(self) -> Iterator[tuple[Values, Values]]:
        for turn in range(_SHAKES if self._floats else 0):
            moved = {name: _move_by_a_step(value, turn) for name, value in self._floats.items()}
            if (own := self._try(self._reference, moved)) and (truth := self._try(self._in_float64, moved)):
                yield own, truth

    def stir(self) -> Iterator[Values]:
        for turn in range(_SHAKES if self._floats else 0):
            moved = {name: _move_finely(value, turn) for name, value in self._floats.items()}
            if truth := self._try(self._in_float64, moved):
                yield truth

    def nudge(self) -> Iterator[Nudged]:
        for name, value in self._own.inputs.items():
            is_numbers = isinstance(value, np.ndarray) and value.dtype != dtypes.TEXT and value.size
            if is_numbers and (outputs := self._try(self._in_float64, {name: _change_largest(value)})):
                yield Nudged(value.shape, outputs)

    def drop_signs(self) -> Values | None:
        return self._try(self._in_float64, {name: np.abs(x).astype(x.dtype) for name, x in self._floats.items()})


def _has_digits(value: Array) -> bool:
    if dtypes.kind_of(value.dtype) not in ("float", "complex"):
        return False
    wide = dtypes.widen(value)
    return bool((np.isfinite(wide) & (wide != np.rint(wide))).any())


def _change_largest(value: Array) -> Array:
    """A whole number gives way to a lower one of the same tensor, which is sure to be valid."""
    changed, numbers = value.copy(), np.nan_to_num(dtypes.widen(value).real).ravel()
    at = numbers.argmax()
    if _has_digits(value):
        changed.flat[at] = value.flat[at] * 0.75
    else:
        places = np.unique(numbers, return_index=True)[1]
        changed.flat[at] = value.flat[places[(len(places) - 1) // 2]]
    return changed


def _scatter(value: Array, turn: int) -> Array:
    """Give each element a number from -1 to 1. Equal magnitudes get equal numbers, so that ties stay ties."""
    mixed = np.abs(dtypes.widen(value)).astype(np.float64).reshape(-1).view(np.uint64) + np.uint64(turn)
    for _ in range(2):
        mixed = (mixed ^ mixed >> np.uint64(32)) * _ODD
    return np.asarray((mixed >> np.uint64(40)) / 2**23 - 1).reshape(value.shape)


def _move_by_a_step(value: Array, turn: int) -> Array:
    """Move each element to a neighbour in its dtype, or leave it. Zeros stay, and nothing becomes infinite."""
    moved = value.copy()
    parts = moved.reshape(-1).view(value.real.dtype) if value.dtype.kind == "c" else moved.reshape(-1)
    stepped = parts.copy()
    bits = stepped.view(f"i{parts.itemsize}")
    with np.errstate(invalid="ignore"):
        bits += np.rint(1.49 * _scatter(parts, turn)).astype(np.int8)
        np.copyto(parts, stepped, where=np.isfinite(stepped) & np.isfinite(parts) & (parts != 0))
    return moved


def _move_finely(value: Array, turn: int) -> Array:
    """Move each element by a few steps of float32 at most, one way in an even turn and the other way in the next."""
    wide = value.astype(np.promote_types(dtypes.widen(value).dtype, np.float32))
    with np.errstate(all="ignore"):
        shares = _scatter(wide, turn // 2) * (-1) ** turn * STIRRED_STEPS * float(np.finfo(wide.dtype).eps)
        moved = np.asarray(wide * (1 + shares)).astype(wide.dtype)
    return np.where(np.isfinite(moved), moved, wide)
