"""The model or the reference. Its life is four calls: open, which is its constructor; reset; infer; and close."""

from orchestrator import user_code
from orchestrator.data.datasets.base import DataBatch
from orchestrator.data.signature import fit
from orchestrator.dtypes import Values
from orchestrator.errors import CaseError, Reason
from orchestrator.execution import hooks, loaded_models
from orchestrator.execution.job import Job, Role
from orchestrator.execution.loaded_models import Loaded
from orchestrator.execution.remembered_outputs import REMEMBERED, input_digest
from orchestrator.fingerprint import content_digest
from orchestrator.notices import Code, Notice, as_notice
from orchestrator.plan.plans import SidePlan


class Side:
    def __init__(self, job: Job, plan: SidePlan, role: Role, *, other: Loaded | None = None, keep: bool = True) -> None:
        """`other` is what the case's other side has loaded. Without `keep`, later cases load the model anew."""
        self.job, self.plan, self.role = job, plan, role
        is_code = isinstance(plan.model, str) and user_code.is_code(plan.model)
        self.scope = user_code.scope_of(str(plan.model)) if is_code else None
        if self.scope:
            self.scope.is_a_side = True
        self.loaded = loaded_models.load(job, plan, role, other=other, keep=keep)
        self.runtime = self.loaded.runtime
        self._warnings_of_loading = len(self.runtime.warnings)
        self.reset()

    def enter(self, doing: str, reason: Reason) -> None:
        self.job.enter(f"{doing} the {self.role}", reason, self.role)

    def reset(self) -> None:
        if self.runtime.keeps_state is not False:
            self.enter("resetting", "run")
            self.runtime.reset_state()

    def own_inputs(self, batch: DataBatch) -> Values:
        self.enter("feeding", "data")
        return fit(batch.inputs, self.runtime.signature, batch.adaptable)

    def infer(self, batch: DataBatch, *, remember: bool = False) -> Values:
        """With `remember`, a model that is known to keep no state isn't run twice on the same inputs."""
        inputs = self.own_inputs(batch)
        digest = input_digest(inputs) if remember and self.runtime.keeps_state is False else None
        outputs = REMEMBERED.get((self.loaded.serial, digest)) if digest else None
        if outputs is None:
            self.enter("running", "run")
            outputs = self.runtime.infer(inputs)
            if not isinstance(outputs, dict):
                raise CaseError("run", f"{type(self.runtime).__name__}.infer must return a dict of outputs")
            if digest:
                REMEMBERED.add((self.loaded.serial, digest), outputs)
        return hooks.postprocess(self.job, self.plan.postprocess, outputs, batch, self.role)

    def close(self) -> None:
        """Hands in what there is to say of this side. The warnings of its calls don't go on to the next case."""
        notices = [as_notice(each, Code.FROM_RUNTIME) for each in self.runtime.warnings]
        del self.runtime.warnings[self._warnings_of_loading :]
        if self.scope:
            notices += [Notice(text, Code.BORROWED_CODE) for text in self.scope.doubts()]
        if notices:
            self.job.findings.notice(*(each if self.role == "model" else each.about(self.role) for each in notices))
        if self.job.task.lists_contents:
            sources = self.loaded.sources.items()  # Without those that it writes, such as a log that `argv` names.
            self.job.findings.contents |= {path: digest for path, digest in sources if content_digest(path) == digest}
