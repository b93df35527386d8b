"""Most models answer a batch with one call, and are timed by that call."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Values, holds_nan
from orchestrator.common.errors import DataError
from orchestrator.common.notices import note
from orchestrator.common.wording import suggest
from orchestrator.execution.answering.answerer import Answerer, Answers, Timer
from orchestrator.execution.batches import hooks, pooling, regrouping
from orchestrator.execution.batches.side_batch import CaseBatch, SideBatch
from orchestrator.execution.on_host import timing
from orchestrator.execution.on_host.timing import Call
from orchestrator.execution.outputs.axes import Filler
from orchestrator.execution.outputs.gathering import gather, read_by_sample
from orchestrator.execution.outputs.padded_outputs import ExtraAnswer
from orchestrator.execution.outputs.pairing import UNJUDGED
from orchestrator.execution.sides.side import Side
from orchestrator.records.findings import NanSighting
from orchestrator.tensors.plain.signature import TensorInfo

if TYPE_CHECKING:
    from orchestrator.execution.answering.caller import Caller

T = TypeVar("T")
_ENOUGH_TOKENS = 32  # An extra call on so few costs little.


class OneCall(Answerer):
    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self._last_group: tuple[SideBatch, Any] | None = None

    def reset(self) -> None:
        super().reset()
        self._last_group = None

    def answer(self, batch: CaseBatch, reference: Answerer | None = None, *, timed: Values | None = None) -> Answers:
        share = batch.for_reference if self.side.is_reference else batch.for_model
        if isinstance(share, SideBatch):
            own = self._answer_batch(share, timed)
        else:
            own = gather(share, lambda group: self._answer_once(group, self._answer_batch), batch.for_model)
        return Answers(own, reference.answer(batch).own if reference else None)

    def build_inputs(self, batch: SideBatch) -> Values:
        return self._feed(self.side.fill(batch))

    def build_timer(self) -> Timer:
        return CallTimer(self)

    def build_caller(self) -> "Caller | None":
        if self.has_later_steps or not self.side.plan.server:
            return None
        from orchestrator.execution.answering.caller import TensorCaller

        return TensorCaller(self)

    def answer_another_length(self, batch: SideBatch) -> ExtraAnswer | None:
        side = self.side
        if batch.real is None or side.carries_state or side.feed.fixed_length:
            return None
        text, usual = max(regrouping.split_rows(batch), key=lambda row: row.length), batch.real.shape[1]
        short = min(text.length, usual - 1, _ENOUGH_TOKENS)
        for row, length in ((text.shorten(short), short), (text, usual + 1)):
            # Other counts could be mistaken for the length or for the usual batch, and one row may be squeezed away.
            rows = side.feed.find_fixed_rows(batch.inputs) or min({2, 3, 4} - {length, batch.rows})
            # A model may refuse a length without declaring so, which is no fault of its own.
            with side.job.setting_findings_aside(), contextlib.suppress(Exception):
                outputs = self._answer_batch(regrouping.join_rows([row] * rows, length))
                return ExtraAnswer(outputs, rows, length, side.is_reference)
        return None

    def _feed(self, batch: SideBatch) -> Values:
        return self.side.feed_call(batch)

    def _call(self, inputs: Values, batch: SideBatch) -> Values:
        return self.side.call(inputs, batch)

    def _answer_once(self, group: SideBatch, answer: Callable[[SideBatch], T]) -> T:
        """A group may hold samples of several batches, and is run once."""
        if self._last_group is None or self._last_group[0] is not group:
            self._last_group = group, answer(group)
        return cast("T", self._last_group[1])

    def _answer_batch(self, batch: SideBatch, timed: Values | None = None) -> Values:
        side, filler = self.side, self.side.find_filler(batch)
        side.begin_batch(batch, is_filled=filler is not None)
        filled = filler.fill(batch) if filler else batch
        inputs = self._feed(filled)
        outputs = self._select_outputs(self._call(inputs, batch) if timed is None else timed, batch)
        side.keep_state(outputs)
        outputs = self._reduce(outputs, filled)
        if filler is None:
            return self._postprocess(outputs, batch)
        outputs = read_by_sample(outputs)
        repeats = all(map(filler.can_cut, outputs.values()))
        # With state, the filler's rows go on from other states, so only a fresh start shows them as copies.
        shown = read_by_sample(self._call_afresh(filled)) if side.carries_state and not repeats else outputs
        if side.plan.postprocess and not all(map(filler.can_cut, shown.values())):  # The hook may give them rows.
            hooked = self._postprocess(outputs, filled)
            return self._cut(filler, hooked, hooked if shown is outputs else self._postprocess(shown, filled))
        return self._postprocess(self._cut(filler, outputs, shown), batch)

    def _select_outputs(self, outputs: Values, batch: SideBatch) -> Values:
        return outputs

    def _reduce(self, outputs: Values, batch: SideBatch) -> Values:
        side = self.side
        return pooling.pool(
            side.job, side.plan.pool, outputs, batch, side.role, are_files=side.loaded.kind.writes_files
        )

    def _postprocess(self, outputs: Values, batch: SideBatch) -> Values:
        return hooks.postprocess(self.side.job, self.side.plan.postprocess, outputs, batch, self.side.role)

    def _call_afresh(self, filled: SideBatch) -> Values:
        """Run copies of the last row alone. A filled batch is the last of its stream, so the state can go."""
        copies = filled.take_rows(np.full(filled.rows, filled.rows - 1))
        with self.side.forget_state():
            return self._reduce(self._select_outputs(self._call(self._feed(copies), copies), copies), copies)

    def _cut(self, filler: Filler, outputs: Values, shown: Values) -> Values:
        """Cut the filler from each output that has a row for each sample in `shown`."""
        side, plan, cut = self.side, self.side.job.plan, {}
        for name, value in outputs.items():
            names = plan.list_names(name, is_the_references=side.is_reference)
            if name in shown and filler.can_cut(shown[name]):
                cut[name] = filler.cut(value)
            elif name in side.plan.carried_outputs:
                cut[name] = UNJUDGED
                if not side.is_reference and not plan.leaves_unchecked(*names) and holds_nan(value):
                    side.job.findings.see_nan(NanSighting(names[1], "uncovered"))
            elif plan.leaves_unchecked(*names):
                cut[name] = value
            else:
                side.enter("feeding", "data")
                raise DataError(
                    f"a batch of {filler.rows} was filled up to {filler.size} with copies of its last sample, and the "
                    f"filler can't be cut from the output {TensorInfo.of(value, name)}, whose rows don't repeat as "
                    "those do; give it a row for each sample in `postprocess`, list it as `unchecked`, or end the "
                    "dataset on a whole batch with `limit`"
                )
        return cut


class CallTimer(Timer):
    default_iterations, has_one_path = 100, False

    def __init__(self, answerer: Answerer) -> None:
        self._answerer, self._side = answerer, answerer.side

    def reshape(self, batch: SideBatch, shapes: dict[str, list[int]]) -> SideBatch:
        """Repeat or cut the batch's own values along each axis, so that token ids and masks stay valid."""
        inputs = dict(batch.inputs)
        for name, shape in shapes.items():
            value = inputs.get(name)
            if not isinstance(value, np.ndarray):
                advice = suggest(name, inputs)
                raise DataError(f"`shapes` names {name!r}, which is not a tensor among the inputs; {advice}")
            if not value.size:  # A cache is empty at its first step.
                inputs[name] = np.full(shape, "" if value.dtype == dtypes.TEXT else 0, value.dtype)
            elif value.ndim == len(shape) > 0:
                cut = value[tuple(map(slice, shape))]
                inputs[name] = np.pad(cut, [(0, new - old) for new, old in zip(shape, cut.shape, strict=True)], "wrap")
            else:
                inputs[name] = np.resize(value, shape)
        return batch._replace(may_be_filled=batch.may_be_filled and not shapes).replace_inputs(inputs)

    def time_first_call(self, batch: SideBatch) -> tuple[float, bool]:
        side, inputs = self._side, self._answerer.build_inputs(batch)
        side.job.enter("benchmarking", "run", "model")
        layouts = side.choose_layouts(batch, inputs)
        nanoseconds, overwrites = side.host.call(timing.time_first_inference, side.runtime, inputs, layouts)
        if overwrites:
            side.job.findings.notice(note("the model overwrites its inputs, so its latency includes restoring them"))
        return nanoseconds / 1e6, overwrites

    def bind(self, batch: SideBatch, *, restore: bool) -> Call:
        side, runtime, inputs = self._side, self._side.runtime, self._answerer.build_inputs(batch)
        side.job.enter("benchmarking", "run", "model")
        # Calls in flight together are judged, and so must each start as the case's first does.
        is_judged = runtime.request.requests > 1 and runtime.holds_declared_state()
        starts_fresh = is_judged or side.starts_each_call_fresh(batch)
        resets = starts_fresh and runtime.keeps_state is not False and runtime.can_reset
        return side.host.hold(timing.bind_call, runtime, inputs, side.choose_layouts(batch, inputs), resets, restore)
