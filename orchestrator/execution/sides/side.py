"""The model or the reference. Its life is four calls: open, which is its constructor; reset; infer; and close."""

import contextlib
import functools
from collections.abc import Iterator

from orchestrator import user_code
from orchestrator.common.dtypes import Values, holds_nan
from orchestrator.common.errors import CaseError, DataError, Reason
from orchestrator.common.notices import Code, Notice, as_notice
from orchestrator.common.wording import listing
from orchestrator.datasets.base import DataBatch, rows_in
from orchestrator.execution.batches import hooks, regrouping
from orchestrator.execution.batches.filler import Filler
from orchestrator.execution.checking.pairing import UNJUDGED
from orchestrator.execution.decoding.language_side import LanguageSide
from orchestrator.execution.job import Job, Role
from orchestrator.execution.on_host.remembered_outputs import REMEMBERED, input_digest
from orchestrator.execution.sides import loaded_models, misfit
from orchestrator.execution.sides.feed import Feed, MisfitError
from orchestrator.execution.sides.loaded_models import Loaded
from orchestrator.execution.sides.state import CarriedState
from orchestrator.plan.plans import SidePlan
from orchestrator.records.findings import NanSighting
from orchestrator.specs.models import CodeModel
from orchestrator.system.fingerprint import hash_contents
from orchestrator.tensors.plain.signature import UNKNOWN, TensorInfo
from orchestrator.tensors.sources import Source
from orchestrator.user_code.scope import Account


class Side:
    def __init__(self, job: Job, plan: SidePlan, role: Role, *, other: Loaded | None = None, keep: bool = True) -> None:
        """`other` is what the case's other side has loaded. Without `keep`, later cases load the model anew."""
        self.job, self.plan, self.role, self.is_reference = job, plan, role, role == "reference"
        self.loaded = loaded_models.load(job, plan, role, other=other, keep=keep)
        self.runtime, self.host = self.loaded.runtime, self.loaded.host
        self.is_code = isinstance(plan.model, CodeModel)
        self._warnings_of_loading = len(self.runtime.warnings)
        self.enter("feeding", "data")
        self.feed = Feed(plan, self.runtime.signature, job.plan.masks)
        self.language = LanguageSide(job, self.feed, self.loaded)
        self._carried = CarriedState(self.feed.carried, self.runtime.signature)
        self.last_state: Values = {}  # What `state` fed its latest call.
        self.given_outputs: Values | None = None  # They stand in for its runtime's.
        self._warn_of_idle_state()
        self.reset()

    def variant(self, plan: SidePlan) -> "Side":
        """Another way to run this side, on the same data."""
        side = Side(self.job, plan, "variant", keep=False)
        side.is_reference, side.feed.other = self.is_reference, self.feed.other
        return side

    @contextlib.contextmanager
    def answering_with(self, outputs: Values) -> Iterator[None]:
        """Within the block, the outputs of an earlier call go the way that its own would."""
        self.given_outputs = outputs
        try:
            yield
        finally:
            self.given_outputs = None

    def imports(self) -> Account:
        """If its model is the user's Python."""
        account = self.host.call(user_code.describe_imports, self.host.place_of(str(self.plan.model)))
        self.host.require_sent(account)
        return account

    def enter(self, doing: str, reason: Reason) -> None:
        self.job.enter(f"{doing} the {self.role}", reason, self.role)

    def warn(self, notice: Notice) -> None:
        self.job.findings.notice(notice if self.role == "model" else notice.about(self.role))

    def _warn_of_idle_state(self) -> None:
        if self.plan.state == "keep" and self.runtime.keeps_state is False:
            text = "`state: keep` has no effect: the model keeps none, unless in tensors: `state: {INPUT: OUTPUT}`"
            self.warn(Notice(text, Code.UNUSED_KEY))
        if self.plan.state == "reset" and self.runtime.keeps_state is not False and not self.runtime.can_reset:
            text = f"`state: reset` has no effect: runtime {self.loaded.used.runtime} can't reset what a model keeps"
            self.warn(Notice(text, Code.UNUSED_KEY))

    def reset(self) -> None:
        self._has_run = self._was_filled = False
        self._last_group: tuple[DataBatch, Values] | None = None
        self._carried.reset()
        if self.runtime.keeps_state is not False:
            self.enter("resetting", "run")
            self.runtime.reset_state()
        if self.plan.state == "keep" and not self.runtime.can_reset:  # What a benchmark left would count as its state.
            self.runtime.rest()

    def own_inputs(self, batch: DataBatch) -> Values:
        """Of one call. A reference's `batch` must be one of its own."""
        return self._fed(self.filled(batch))

    def filled(self, batch: DataBatch) -> DataBatch:
        filler = self._filler_for(batch)
        return filler.added_to(batch) if filler else batch

    def misfit(self, why: str, batch: DataBatch) -> DataError:
        self.enter("feeding", "data")
        has_dataset = self.job.plan.dataset is not None
        return misfit.explained(why, self.feed, batch, is_reference=self.is_reference, has_dataset=has_dataset)

    def adapted(self, batch: DataBatch) -> Values:
        """Its inputs, but for its state and its cache."""
        try:
            return self.feed.adapted(batch)
        except MisfitError as error:
            raise self.misfit(str(error), batch) from None

    def _fed(self, batch: DataBatch) -> Values:
        self.enter("feeding", "data")
        cache = self.language.admit(batch)
        inputs = self.adapted(batch) | cache
        if batch.inputs and self.feed.inputs and not inputs:
            names = listing(info.name for info in self.feed.inputs)
            self.warn(Notice(f"it takes none of the data; `feed` can give some to {names}", Code.UNUSED_INPUT))
        if self.feed.carried:
            self.last_state = self._carried.inputs(inputs, rows_in(batch.inputs))
        return inputs | self.last_state

    def starts_each_call_fresh(self, batch: DataBatch) -> bool:
        """A decoder that keeps its cache inside would read one text as the end of the last."""
        has_cache_inside = self.feed.cache.is_inside and self.feed.supplied(batch.inputs)
        return self.plan.state == "reset" or (self.plan.state is None and bool(has_cache_inside))

    def _filler_for(self, batch: DataBatch) -> Filler | None:
        rows = rows_in(batch.inputs)
        if not (batch.may_be_filled and rows):
            return None
        size = self.feed.fixed_rows(batch.inputs) or self._carried.rows or 0
        return Filler(rows, size) if size > rows else None

    def infer(self, batch: DataBatch, *, remember: bool = False) -> Values:
        """With `remember`, a model that is known to keep no state isn't run twice on the same inputs."""
        own = batch.for_reference if self.is_reference else None
        if isinstance(own, list):
            return regrouping.gathered(own, functools.partial(self._infer_group, remember=remember), batch)
        return self._infer_once(own or batch, remember)

    def _infer_group(self, group: DataBatch, remember: bool) -> Values:
        if self._last_group is None or self._last_group[0] is not group:
            self._last_group = group, self._infer_once(group, remember)
        return self._last_group[1]

    def _infer_once(self, batch: DataBatch, remember: bool) -> Values:
        if self._has_run:
            self._between_batches(batch)
        filler = self._filler_for(batch)
        filled = filler.added_to(batch) if filler else batch
        inputs = self._fed(filled)
        if self.language.applies_to(batch):  # Logits are never remembered: those of a corpus would fill any memory.
            outputs = self.language.watched(functools.partial(self._call, inputs, remember=False), batch)
        else:
            outputs = self._call(inputs, remember)
        outputs = self.language.without_cache(outputs, batch)
        self._has_run, self._was_filled = True, filler is not None
        if self.feed.carried:
            self.enter("feeding", "data")
            self._carried.take(outputs)
        if filler is None:
            return hooks.postprocess(self.job, self.plan.postprocess, outputs, batch, self.role)
        if self.plan.postprocess and not all(map(filler.can_cut, outputs.values())):  # The hook may give them rows.
            outputs = hooks.postprocess(self.job, self.plan.postprocess, outputs, filled, self.role)
            return self._without(filler, outputs)
        return hooks.postprocess(self.job, self.plan.postprocess, self._without(filler, outputs), batch, self.role)

    def _between_batches(self, batch: DataBatch) -> None:
        state, runtime = "reset" if self.starts_each_call_fresh(batch) else self.plan.state, self.runtime
        keeps = state not in ("reset", "keep") and runtime.keeps_state is not False and runtime.holds_declared_state()
        if self._was_filled and (keeps or state not in (None, "reset")):
            self.enter("feeding", "data")
            raise DataError("a short batch that isn't the last was filled up, and the filler would enter the `state`")
        if runtime.keeps_state is False or state == "keep":
            return
        self.enter("resetting", "run")
        if state == "reset":
            runtime.reset_state()
            return
        runtime.drop_leftovers()
        if keeps:
            text = "the model's variables carry on from batch to batch; say `state: keep` or `state: reset`"
            self.warn(Notice(text, Code.UNSTATED_STATE))

    def _call(self, inputs: Values, remember: bool) -> Values:
        if self.given_outputs is not None:
            return self.given_outputs
        digest = input_digest(inputs) if remember and self.runtime.keeps_state is False else None
        outputs = REMEMBERED.get((self.loaded.serial, digest)) if digest else None
        if outputs is None:
            self.enter("running", "run")
            outputs = self.runtime.infer(inputs)
            if not isinstance(outputs, dict):
                raise CaseError("run", f"{self.loaded.kind.__name__}.infer must return a dict of outputs")
            if digest:
                REMEMBERED.add((self.loaded.serial, digest), outputs)
        return outputs

    def _without(self, filler: Filler, outputs: Values) -> Values:
        plan, cut = self.job.plan, {}
        for name, value in outputs.items():
            value = value.read(UNKNOWN) if isinstance(value, Source) else value
            names = name, (plan.rename or {}).get(name, name)
            if filler.can_cut(value):
                cut[name] = filler.cut_from(value)
            elif name in self.plan.carried_outputs:
                cut[name] = UNJUDGED
                if not self.is_reference and not plan.leaves_unchecked(*names) and holds_nan(value):
                    self.job.findings.see_nan(NanSighting(names[1], "uncovered"))
            elif plan.leaves_unchecked(*names):
                cut[name] = value
            else:
                self.enter("feeding", "data")
                raise DataError(
                    f"a batch of {filler.rows} was filled up to {filler.size}, and the filler can't be cut from the "
                    f"output {TensorInfo.of(value, name)}, which has no row for each sample; give it those in "
                    "`postprocess`, list it as `unchecked`, or end the dataset on a whole batch with `limit`"
                )
        return cut

    def close(self) -> None:
        """Hands in what there is to say of this side. The warnings of its calls don't go on to the next case."""
        try:
            self.runtime.rest()
        except CaseError as error:
            raise CaseError(error.reason, f"ending the {self.role}: {error}") from error.__cause__
        finally:
            self._hand_in_findings()

    def _hand_in_findings(self) -> None:
        notices = [as_notice(each, Code.FROM_RUNTIME) for each in self.runtime.warnings]
        del self.runtime.warnings[self._warnings_of_loading :]
        model = self.job.plan.model
        if self.is_reference and model and model.options == self.plan.options:  # They were meant for the model.
            notices = [each for each in notices if each.code != Code.UNUSED_OPTION]
        if self.is_code and self.host.is_alive:
            notices += [Notice(text, Code.BORROWED_CODE) for text in self.imports().doubts]
        for notice in notices:
            self.warn(notice)
        # Without those that it writes, such as a log that `argv` names.
        sources = {path: digest for path, digest in self.loaded.sources.items() if hash_contents(path) == digest}
        self.job.findings.digests[self.role] = "".join([*sources.values(), self.loaded.used.revision or ""])
        if self.job.task.lists_contents:
            self.job.findings.contents |= sources
