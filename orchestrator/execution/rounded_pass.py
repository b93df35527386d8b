"""A CPU computes a float16 model in float32. A second pass, with every tensor rounded, shows what that hides."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator import dtypes
from orchestrator.comparators.chunks import flat_chunks
from orchestrator.data.datasets.base import DataBatch
from orchestrator.errors import CaseError, describe
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.pairing import Pairing, pair
from orchestrator.execution.side import Side
from orchestrator.notices import Code, Notice, note
from orchestrator.plan.plans import Plan, SidePlan
from orchestrator.runtimes import onnx_graphs
from orchestrator.runtimes.onnx_runtime import OnnxRuntime
from orchestrator.wording import listing, one_line

# Of an output's largest value. Rounding alone stays below the first, and a mask's -inf changes nothing.
_HARM_OF_AN_OVERFLOW, _HARM_BEYOND_ROUNDING = 0.01, 0.1
_WIDENED = "this CPU computes the float16 model in float32"
_TO_SEE = "`options: {round_float16: true}` on onnxruntime shows that, and `false` accepts it"


def can_round(model: str) -> bool:
    return model.lower().endswith(".onnx") and OnnxRuntime.is_installed()


class RoundedPass:
    """It follows a case's run, for a model whose runtime `widens_float16`."""

    def __init__(self, run: CaseRun, model: Side) -> None:
        self._run, self._model, self._file = run, model, model.runtime.request.model
        self._rounded: Side | None = None
        self._doubt: str | None = None

    def update(self, batch: DataBatch, pairing: Pairing) -> None:
        if self._doubt:
            return
        if not can_round(self._file):
            self._doubt = "nothing shows whether it overflows on a float16 device; test its .onnx file on onnxruntime"
            return
        with self._run.job.findings_aside() as aside:
            try:
                self._doubt = self._find_overflow(self._against_rounded(batch, pairing), has_nan=bool(aside.nans))
            except Exception as error:
                why = one_line(str(error) if isinstance(error, CaseError) else describe(error))
                self._doubt = f"a pass in float16, which would show an overflow, failed: {why}; {_TO_SEE}"

    def _against_rounded(self, batch: DataBatch, pairing: Pairing) -> Pairing:
        """Return a pairing of the rounded model's outputs with the widened one's."""
        run, own = self._run, self._run.plan
        if self._rounded is None:
            self._rounded = self._model.variant(self._rounded_plan())
            self._hides_tensors = onnx_graphs.hides_float16_tensors(Path(self._file))
        plan = Plan(dataset=own.dataset, generate=own.generate, unchecked=own.unchecked, model=own.model)
        if run.generating:  # Its logits must lie along the same answer.
            return run.pair_of(self._rounded, self._model, batch, plan, remember=False)
        plan.rename = own.rename
        return pair(batch, run.outputs_of(self._rounded, batch), pairing.actual, plan)

    def _rounded_plan(self) -> SidePlan:
        is_at_home = self._model.loaded.used.runtime == "onnxruntime" and not self._model.plan.environment
        options = (self._model.plan.options if is_at_home else {}) | {"round_float16": True}
        keys = {"model": self._file, "runtime": "onnxruntime", "device": "cpu", "options": options, "environment": None}
        return self._model.plan.model_copy(update=keys)

    def _find_overflow(self, pairing: Pairing, *, has_nan: bool) -> str | None:
        runtime = self._rounded and self._rounded.runtime
        assert isinstance(runtime, OnnxRuntime)
        if not (runtime.overflows or self._hides_tensors):
            return None
        # Under `generate`, the tokens only follow from the logits.
        widened = {name: x for name, x in (pairing.expected or {}).items() if name in (pairing.by_step or [name])}
        changes = {
            name: _change(pairing.actual[name], value, pairing.judged(name, self._run.plan))
            for name, value in widened.items()
        }
        worst = max(changes, key=changes.__getitem__, default=None)
        enough = _HARM_OF_AN_OVERFLOW if runtime.overflows else _HARM_BEYOND_ROUNDING
        if not (has_nan or (worst and changes[worst] > enough)):
            return None
        where = f" in {listing(runtime.overflows, 3)}" if runtime.overflows else ""
        harm = "gives NaN" if has_nan or not worst else f"spoils the output {worst!r}"
        return f"on a float16 device it overflows{where}, which {harm}; {_TO_SEE}"

    def notices(self) -> Iterator[Notice]:
        if self._doubt:
            yield Notice(f"{_WIDENED}, and {self._doubt}", Code.FLOAT16_WIDENED)
        else:
            yield note(f"{_WIDENED}; a second pass in float16 showed no overflow that does harm")


def _change(rounded: Any, widened: Any, judged: dtypes.Array | None = None) -> float:
    """Return the largest difference, as a share of the largest value."""
    if isinstance(widened, dict) and isinstance(rounded, dict):
        rounded, widened = list(rounded.values()), list(widened.values())
    if isinstance(widened, list) and isinstance(rounded, list) and len(widened) == len(rounded):
        return max(map(_change, rounded, widened), default=0)
    are_alike = isinstance(widened, np.ndarray) and getattr(rounded, "shape", None) == widened.shape
    if not are_alike or widened.dtype == dtypes.TEXT:
        return 0 if dtypes.are_identical(rounded, widened) else np.inf
    if judged is not None:
        rounded, widened = rounded[judged], widened[judged]
    difference = peak = 0.0
    for chunks in flat_chunks(rounded, widened):
        own, wide = (dtypes.widen(chunk).astype(np.complex128) for chunk in chunks)
        finite = np.isfinite(wide)
        difference = max(difference, np.nan_to_num(np.abs(own[finite] - wide[finite]), nan=np.inf).max(initial=0))
        peak = max(peak, np.abs(wide[finite]).max(initial=0))
    return float(difference / peak) if peak else np.inf if difference else 0
