"""A CPU computes a float16 model in float32. A second pass, with every tensor rounded, shows what that hides."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from orchestrator.checks.numerics.chunks import iter_chunks, pick_flagged
from orchestrator.common import dtypes
from orchestrator.common.errors import CaseError, describe
from orchestrator.common.notices import Code, Notice, note
from orchestrator.common.wording import listing, to_one_line
from orchestrator.execution.answering.answerer import Answerer
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.outputs.pairing import Pairing, pair
from orchestrator.execution.sides.side import Side
from orchestrator.plan.plans import Plan, SidePlan
from orchestrator.runtimes.onnx import graphs
from orchestrator.runtimes.onnxruntime.runtime import OnnxRuntime
from orchestrator.specs.models import name_local_files


class _Harm(NamedTuple):
    """An output must move by this much for that to be more than rounding."""

    of_the_peak: float
    of_a_value: float  # Or of the lower quartile, where that is larger.


# A mask's -inf is an overflow that changes nothing. Where none is seen, the move is all the evidence.
_OF_AN_OVERFLOW, _OF_AN_UNSEEN_ONE = _Harm(0.01, 0.25), _Harm(0.1, 0.9)
_SMALLEST_NORMAL = 2.0**-14  # Below it, float16 loses digits without any overflow.
_WIDENED = "this CPU computes the float16 model in float32"
_TO_SEE = "`options: {round_float16: true}` on onnxruntime shows that, and `false` accepts it"


def can_round(side: Side) -> bool:
    return all(file.lower().endswith(".onnx") for file in side.loaded.files.values()) and OnnxRuntime.is_installed()


def plan_rounded(side: Side) -> SidePlan:
    """Plan to run a side's ONNX file as a float16 device would."""
    is_at_home = side.loaded.used.runtime == "onnxruntime" and not side.plan.environment
    options = (side.plan.options if is_at_home else {}) | {"round_float16": True}
    keys = {"runtime": "onnxruntime", "device": "cpu", "options": options, "environment": None}
    return side.plan.model_copy(update={"model": name_local_files(side.loaded.files), **keys})


class RoundedPass:
    """It follows a case's run, for a model whose runtime `widens_float16`."""

    def __init__(self, run: CaseRun, model: Answerer) -> None:
        self._run, self._answerer, self._model = run, model, model.side
        self._rounded: Answerer | None = None
        self._doubt: str | None = None

    def update(self, pairing: Pairing) -> None:
        if self._doubt:
            return
        if not can_round(self._model):
            self._doubt = "nothing shows whether it overflows on a float16 device; test its .onnx file on onnxruntime"
            return
        with self._run.job.setting_findings_aside() as aside:
            try:
                self._doubt = self._find_overflow(self._pair_with_rounded(pairing), has_nan=bool(aside.nans))
            except Exception as error:
                why = to_one_line(str(error) if isinstance(error, CaseError) else describe(error))
                self._doubt = f"a pass in float16, which would show an overflow, failed: {why}; {_TO_SEE}"

    def _pair_with_rounded(self, pairing: Pairing) -> Pairing:
        """Return a pairing of the rounded model's outputs with the widened one's."""
        run = self._run
        if self._rounded is None:
            self._rounded = self._answerer.open_variant(plan_rounded(self._model))
            self._hides_tensors = any(graphs.hides_float16_tensors(Path(x)) for x in self._model.loaded.files.values())
        if self._answerer.has_later_steps:  # Its scores must lie along the same answer.
            return run.run_variant(self._rounded, self._answerer, pairing.batch)
        plan = Plan(unchecked=run.plan.unchecked, model=run.plan.model, rename=run.plan.rename)
        paired = pair(pairing.batch, self._rounded.answer(pairing.batch).own, pairing.actual, plan)
        paired.unpadded = pairing.unpadded
        return paired

    def _find_overflow(self, pairing: Pairing, *, has_nan: bool) -> str | None:
        assert self._rounded is not None
        runtimes = self._rounded.side.loaded.runtimes.values()
        overflows = [name for each in runtimes if isinstance(each, OnnxRuntime) for name in each.overflows]
        if not (overflows or self._hides_tensors):
            return None
        # An answer's tokens, and a search's order, only follow from its scores.
        widened = {name: x for name, x in (pairing.expected or {}).items() if name in (pairing.by_step or [name])}
        widened = {name: x for name, x in widened.items() if name != pairing.roles.order}
        enough, plan = _OF_AN_OVERFLOW if overflows else _OF_AN_UNSEEN_ONE, self._run.plan
        spoilt = [x for x in widened if _is_spoilt(pairing.actual[x], widened[x], enough, pairing.find_judged(x, plan))]
        if not (has_nan or spoilt or pairing.failures):
            return None
        where = f" in {listing(overflows, 3)}" if overflows else ""
        harm = f"spoils the output {spoilt[0]!r}" if spoilt else "gives NaN"
        return f"on a float16 device it overflows{where}, which {harm}; {_TO_SEE}"

    def find_notices(self) -> Iterator[Notice]:
        if self._doubt:
            yield Notice(f"{_WIDENED}, and {self._doubt}", Code.FLOAT16_WIDENED)
        else:
            yield note(f"{_WIDENED}; a second pass in float16 showed no overflow that does harm")


def _is_spoilt(rounded: Any, widened: Any, enough: _Harm, judged: dtypes.Array | None = None) -> bool:
    if isinstance(widened, dict) and isinstance(rounded, dict):
        rounded, widened = list(rounded.values()), list(widened.values())
    if isinstance(widened, list) and isinstance(rounded, list) and len(widened) == len(rounded):
        return any(_is_spoilt(own, wide, enough) for own, wide in zip(rounded, widened, strict=True))
    are_alike = isinstance(widened, np.ndarray) and getattr(rounded, "shape", None) == widened.shape
    if not are_alike or widened.dtype == dtypes.TEXT:
        return not dtypes.are_identical(rounded, widened)
    if judged is not None:
        rounded, widened = pick_flagged(rounded, judged), pick_flagged(widened, judged)
    largest_move = peak = 0.0
    for chunks in iter_chunks(rounded, widened):
        own, wide = (dtypes.widen(chunk).astype(np.complex128) for chunk in chunks)
        finite = np.isfinite(wide)
        moves, sizes = np.nan_to_num(np.abs(own[finite] - wide[finite]), nan=np.inf), np.abs(wide[finite])
        quartile = max(np.quantile(sizes[sizes > 0], 0.25) if sizes.any() else 0, _SMALLEST_NORMAL)
        if (moves > enough.of_a_value * np.maximum(sizes, quartile)).any():
            return True
        largest_move, peak = max(largest_move, moves.max(initial=0)), max(peak, sizes.max(initial=0))
    return bool(largest_move > enough.of_the_peak * peak)
