"""A side is the model or the reference: loaded, with its feed and its state. An `Answerer` drives it."""

import contextlib
import copy
from collections.abc import Iterator, Mapping

from orchestrator.common.dtypes import Values
from orchestrator.common.errors import CaseError, DataError, Reason
from orchestrator.common.layouts import Layout, Strides
from orchestrator.common.notices import Code, Notice, as_notice
from orchestrator.common.wording import listing
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.job import Job, Role
from orchestrator.execution.on_host import placed_call
from orchestrator.execution.on_host.placed_call import Damage, Guarding
from orchestrator.execution.on_host.remembered_outputs import REMEMBERED, hash_inputs
from orchestrator.execution.outputs.axes import Filler
from orchestrator.execution.sides import export_settings, loaded_models, misfit
from orchestrator.execution.sides.feed import Feed, MisfitError
from orchestrator.execution.sides.loaded import Loaded
from orchestrator.execution.sides.state import CarriedState
from orchestrator.plan.plans import SidePlan
from orchestrator.tensors.plain.signature import copy_value
from orchestrator.user_code.scope import Account


class Side:
    def __init__(self, job: Job, plan: SidePlan, role: Role, loaded: Loaded) -> None:
        self.job, self.plan, self.role, self.is_reference = job, plan, role, role == "reference"
        self.loaded = loaded
        self.runtime, self.host = self.loaded.runtime, self.loaded.host
        self.is_code, self.layouts = bool(plan.code), self.loaded.kind.layouts
        # The user's own code makes its outputs, and may leave them unwritten.
        self._allocates_outputs = self.is_code or len(self.layouts) > 1 or not self.loaded.kind.is_built_in()
        self._running = f"running the {role}"
        self.damage: list[Damage] = []  # Its guarded calls have done this since it was last taken.
        self.changed_inputs, self.unreturned_inputs = set[str](), set[str]()  # As `GuardedCall` says, over all calls.
        self._warnings_of_loading = {name: len(each.warnings) for name, each in self.loaded.runtimes.items()}
        self.enter("feeding", "data")
        export_settings.complete_signature(job, self.loaded)
        self.feed = Feed(plan, self.runtime.signature, job.plan.masks)
        self.feed.has_processor = bool(job.plan.dataset and job.plan.dataset.has_processor)
        self._carried = CarriedState(self.feed.carried, self.runtime.signature)
        self.last_state: Values = {}  # What `state` fed its latest call.
        # If so, a model that is known to keep no state isn't run twice on the same inputs.
        self.remembers = self.is_reference and job.task.shares_reference and self.host.keeps_models
        self._warn_of_idle_state()
        self.reset()

    @property
    def preprocess(self) -> str | None:
        """This hook prepares its data. It is its own, or else the case's."""
        return self.plan.preprocess if self.plan.starts_from_raw_data else self.job.plan.preprocess

    def open_variant(self, plan: SidePlan) -> "Side":
        side = Side(self.job, plan, "variant", loaded_models.load(self.job, plan, "variant", keep=False))
        side.is_reference, side.feed.other = self.is_reference, self.feed.other
        return side

    def make_float64_twin(self) -> "Side":
        """Return this side, computing in float64. It needs no closing."""
        twin = copy.copy(self)
        twin.runtime, twin.remembers = self.runtime.make_float64_twin(), False
        return twin

    def open_part(self, part: str) -> "Side":
        """Return one part of an encoder-decoder as a side, for the analyses. It needs no closing."""
        own = copy.copy(self)
        own.loaded = self.loaded.parts[part] if self.loaded.parts else self.loaded
        own.runtime = own.loaded.runtime if self.loaded.parts else self.runtime.open_part(part)
        return own

    def read_imports(self) -> Account:
        """Call it only if the model or its runtime is the user's Python."""
        return self.host.read_imports(str(self.plan.code))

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
        self._carried.reset()
        if self.runtime.keeps_state is not False:
            self.enter("resetting", "run")
            self.runtime.reset_state()
        if self.plan.state == "keep" and not self.runtime.can_reset:  # What a benchmark left would count as its state.
            self.runtime.rest()

    @contextlib.contextmanager
    def forget_state(self) -> Iterator[None]:
        """Start afresh for the block. The stream that the side was in can't go on afterwards."""
        so_far = self._has_run, self._was_filled, self.last_state
        self.reset()
        yield
        self._has_run, self._was_filled, self.last_state = so_far

    @property
    def carries_state(self) -> bool:
        """Tell whether a call leaves something behind that the next batch is meant to see."""
        if self.plan.state is not None:
            return self.plan.state != "reset"
        return not self.feed.cache.is_inside and self._holds_declared_state()

    def _holds_declared_state(self) -> bool:
        return self.runtime.keeps_state is not False and self.runtime.holds_declared_state()

    def starts_each_call_fresh(self, batch: SideBatch) -> bool:
        """A decoder that keeps its cache inside would read one text as the end of the last."""
        has_cache_inside = self.feed.cache.is_inside and self.feed.find_supplied(batch.inputs)
        return self.plan.state == "reset" or (self.plan.state is None and bool(has_cache_inside))

    def find_filler(self, batch: SideBatch) -> Filler | None:
        if not (batch.may_be_filled and batch.rows):
            return None
        size = self.feed.find_fixed_rows(batch.inputs) or self._carried.rows or 0
        return Filler(batch.rows, size) if size > batch.rows else None

    def fill(self, batch: SideBatch) -> SideBatch:
        filler = self.find_filler(batch)
        return filler.fill(batch) if filler else batch

    def explain_misfit(self, why: str, batch: SideBatch) -> DataError:
        self.enter("feeding", "data")
        has_dataset = self.job.plan.dataset is not None
        return misfit.explain(why, self.feed, batch, is_reference=self.is_reference, has_dataset=has_dataset)

    def adapt(self, batch: SideBatch) -> Values:
        """Return the model's inputs, but for its state and its cache."""
        try:
            return self.feed.adapt(batch)
        except MisfitError as error:
            raise self.explain_misfit(str(error), batch) from None

    def feed_call(self, batch: SideBatch, cache: Values | None = None) -> Values:
        """Return all inputs for one call."""
        self.enter("feeding", "data")
        inputs = self.adapt(batch) | (cache or {})
        if batch.inputs and self.feed.inputs and not inputs:
            names = listing(info.name for info in self.feed.inputs)
            self.warn(Notice(f"it takes none of the data; `feed` can give some to {names}", Code.UNUSED_INPUT))
        if self.feed.carried:
            self.last_state = self._carried.build_inputs(inputs, batch.rows)
        return inputs | self.last_state

    def begin_batch(self, batch: SideBatch, *, is_filled: bool) -> None:
        """Do with the last batch's state what the case says."""
        if self._has_run:
            self._end_last_batch(batch)
        self._has_run, self._was_filled = True, is_filled

    def _end_last_batch(self, batch: SideBatch) -> None:
        state, runtime = "reset" if self.starts_each_call_fresh(batch) else self.plan.state, self.runtime
        keeps = state not in ("reset", "keep") and self._holds_declared_state()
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
            # In other batches, the reference's variables follow other samples than the model's.
            is_regrouped = any(side.batch for side in self.job.plan.sides)
            advice = "`state: reset`" if is_regrouped else "`state: keep` or `state: reset`"
            text = f"the model's variables carry on from batch to batch; say {advice}"
            self.warn(Notice(text, Code.UNSTATED_STATE, voids_a_pass=is_regrouped))

    def choose_layouts(self, batch: SideBatch, inputs: Values) -> dict[str, Layout]:
        """Return the layouts for those of a call's `inputs` that have one."""
        if self.is_reference or not batch.form.layouts:
            return {}
        chosen, taken = dict[str, Layout](), self.layouts
        for name, source in self.feed.map_sources(batch.inputs).items():
            layout = batch.form.layouts.get(source, "c")
            if isinstance(layout, Strides):  # A hook made it, and the data may have been reshaped since.
                if layout.needs in taken and layout.shape == getattr(inputs.get(name), "shape", None):
                    chosen[name] = layout
            elif layout not in taken:
                text = f"runtime {self.loaded.used.runtime} gives its model no {layout!r} strides"
                self.warn(Notice(f"`layout` has no effect on {source!r}: {text}", Code.UNUSED_KEY))
            elif layout != "c" and name in inputs:
                chosen[name] = layout
        return chosen

    def call(self, inputs: Values, batch: SideBatch, *, may_remember: bool = True) -> Values:
        """Run the model on inputs that were made from this batch."""
        remembers = may_remember and self.remembers and self.runtime.keeps_state is False
        digest = hash_inputs(inputs) if remembers else None
        outputs = REMEMBERED.get((self.loaded.serial, digest)) if digest else None
        if outputs is None:
            guarding = batch.guarding
            if guarding and guarding.in_place:  # The suite may name the data, or the input that takes it.
                fed = [name for name, x in self.feed.map_sources(batch.inputs).items() if x in guarding.in_place]
                guarding = guarding._replace(in_place=(*guarding.in_place, *fed))
            outputs = self.infer(inputs, self.choose_layouts(batch, inputs), guarding)
            if digest:
                REMEMBERED.add((self.loaded.serial, digest), outputs)
        return outputs

    def infer(self, inputs: Values, layouts: Mapping[str, Layout], guarding: Guarding | None) -> Values:
        """Run the model on inputs of its own, which it may overwrite unless they are guarded."""
        self.job.enter(self._running, "run", self.role)
        host = self.host
        if guarding and (guarding.in_place or not self.is_reference):
            called = host.call(placed_call.call_guarded, self.runtime, inputs, layouts, guarding)
            outputs = host.receive_outputs(called.outputs)
            self.damage += () if self.is_reference else called.damage
            self.changed_inputs.update(called.changed)
            self.unreturned_inputs.update(called.unreturned)
        elif self._allocates_outputs and not self.is_reference:
            outputs = host.receive_outputs(host.call(placed_call.call_laid_out, self.runtime, inputs, layouts))
        else:
            outputs = self.runtime.infer(inputs)
        if not isinstance(outputs, dict):
            raise CaseError("run", f"{self.loaded.kind.__name__}.infer must return a dict of outputs")
        return dict(copy_value(outputs)) if self.runtime.may_reuse_outputs else outputs

    def take_damage(self) -> list[Damage]:
        taken, self.damage = self.damage, []
        return taken

    def keep_state(self, outputs: Values) -> None:
        if self.feed.carried:
            self.enter("feeding", "data")
            self._carried.take(outputs)

    def close(self) -> None:
        """Hand in what there is to say of this side. The warnings of its calls don't go on to the next case."""
        try:
            for runtime in self.loaded.runtimes.values():
                runtime.rest()
        except CaseError as error:
            raise CaseError(error.reason, f"ending the {self.role}: {error}") from error.__cause__
        finally:
            self._hand_in_findings()

    def _hand_in_findings(self) -> None:
        raised = {}
        for name, runtime in self.loaded.runtimes.items():
            raised[name] = [as_notice(each, Code.FROM_RUNTIME) for each in runtime.warnings]
            del runtime.warnings[self._warnings_of_loading[name] :]
        notices = []
        for name, own in raised.items():
            for notice in own:
                if all(notice in each for each in raised.values()):
                    notices.append(notice)
                elif notice.code != Code.UNUSED_OPTION:  # Another part has a use for it.
                    notices.append(notice.about(name))
        model = self.job.plan.model
        if self.is_reference and model and model.options == self.plan.options:  # They were meant for the model.
            notices = [each for each in notices if each.code != Code.UNUSED_OPTION]
        if self.is_code and self.host.is_alive:
            notices += [Notice(text, Code.BORROWED_CODE) for text in self.read_imports().doubts]
        for notice in notices:
            self.warn(notice)
