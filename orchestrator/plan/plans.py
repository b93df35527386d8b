"""Define what a case comes to, once nothing is left to inherit or to default."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from orchestrator import user_code
from orchestrator.common.errors import CaseError
from orchestrator.common.notices import Code as WarningCode
from orchestrator.datasets.formats import AnyDataset
from orchestrator.plan.globs import Globs
from orchestrator.plan.keys import BenchmarkSpec, CheckSpec, GenerateSpec, Xfail
from orchestrator.plan.side_keys import CarrySpec, EnvironmentSpec, FeedKey, Pool, StateKey
from orchestrator.plan.sweep_keys import SweepSpec
from orchestrator.runtimes.registry import RUNTIMES, load_runtime
from orchestrator.specs.models import CodeModel, ModelSpec, RuntimeOptions
from orchestrator.specs.paths import Code, FilePath, NameOrCode
from orchestrator.specs.tensor_specs import Spec, Tensor, Tensors


class SidePlan(Spec):
    """This says how the model, or the reference, runs."""

    model: ModelSpec | None = None
    runtime: NameOrCode | None = None  # None until a built model shows its suffix.
    device: str = "cpu"
    threads: int | None = None
    options: RuntimeOptions = Field({})
    pool: Pool | None = None
    postprocess: Code | None = None
    feed: FeedKey | None = None
    state: StateKey | None = None
    kv_cache: bool = True
    environment: EnvironmentSpec | None = None
    # Only for a reference:
    batch: int | None = None
    starts_from_raw_data: bool = False  # Before the case's `preprocess`…
    preprocess: Code | None = None  # …and with this in its place.

    @property
    def code(self) -> str | None:
        """Return the user's Python that runs this side, which is its runtime or its model, if there is any."""
        if self.runtime and user_code.is_code(self.runtime):
            return self.runtime
        return self.model.text if isinstance(self.model, CodeModel) else None

    @property
    def server(self) -> str | None:
        """Return a name for the server that answers for this side, which cases that share it have in common."""
        if not ("url" in self.options and self.runtime and RUNTIMES[self.runtime].is_served):
            return None
        start = self.options.get("start")
        return str((start, self.model if "{model}" in str(start) else None)) if start else str(self.options["url"])

    @property
    def gives_logits(self) -> bool:
        return self.runtime is None or RUNTIMES[self.runtime].gives_logits

    @property
    def carried(self) -> dict[str, CarrySpec]:
        """Return the inputs that the side's own outputs feed."""
        return self.state if isinstance(self.state, dict) else {}

    @property
    def carried_outputs(self) -> set[str]:
        return {spec.source for spec in self.carried.values()}


@dataclass(slots=True)
class Plan:
    # What a worker does:
    model: SidePlan | None = None
    reference: SidePlan | None = None
    inputs: Tensors | None = None
    dataset: AnyDataset | None = None
    sweep: SweepSpec | None = None
    preprocess: Code | None = None
    generate: GenerateSpec | None = None
    actual: Tensors | None = None
    pool: Pool | None = None  # This and the next are for `actual`; a side has its own.
    postprocess: Code | None = None
    expected: Tensors | None = None
    labels: Tensor | None = None
    rename: dict[str, str] | None = None
    compare: list[CheckSpec] | None = None  # None where the default depends on what the data turns out to hold.
    unchecked: list[str] | None = None
    benchmark: BenchmarkSpec | None = None
    files: list[FilePath] | None = None
    # How it is supervised:
    timeout: float = 600
    memory: int | None = None
    retries: int = 0
    # What is expected of it:
    skip: str | None = None
    xfail: Xfail | None = None
    if_unavailable: Literal["error", "skip"] = "error"
    allow_warnings: Sequence[WarningCode] = ()
    # Made when first needed:
    _check_globs: Globs | None = field(default=None, init=False, repr=False, compare=False)
    _unchecked_globs: Globs | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def sides(self) -> list[SidePlan]:
        return [side for side in (self.model, self.reference) if side]

    @property
    def masks(self) -> set[str]:
        """Return the inputs that checks take as their `mask`. For a user's own mode, only a worker can tell."""
        stated = (check for check in self.compare or () if "mask" in (check.model_extra or ()))
        return {check.left_out.mask for check in stated if check.left_out.mask}

    @property
    def models_language(self) -> bool:
        return bool(self.generate or (self.dataset and self.dataset.is_for_a_decoder))

    @property
    def judges_padding(self) -> bool:
        if self.generate or self.pool:
            return False
        if (self.reference and self.reference.batch) or (self.dataset and self.dataset.leaves_padding_out):
            return False
        return not (self.compare and all("mask" in (check.model_extra or ()) for check in self.compare))

    def list_names(self, output: str, *, is_the_references: bool = False) -> tuple[str, str]:
        """Return a side's own name for an output, and the other name that `rename` gives it."""
        rename = self.rename or {}
        if is_the_references:
            return output, next((old for old, new in rename.items() if new == output), output)
        return output, rename.get(output, output)

    def leaves_unchecked(self, *names: str) -> bool:
        """Tell whether `unchecked` lists the output that goes by these names."""
        if not self.unchecked:
            return False
        self._unchecked_globs = self._unchecked_globs or Globs(self.unchecked)
        rename = self.rename or {}
        # A glob for an exporter's leftover outputs must not catch the one that `rename` has picked from them.
        names = tuple(x for x in names if x not in rename or x in self.unchecked or x in rename.values())
        return bool(self._unchecked_globs.match(*names))

    def find_checks(self, *names: str) -> list[CheckSpec]:
        """Return the stated checks that are meant for the output that goes by these names."""
        if not self.compare:
            return []
        self._check_globs = self._check_globs or Globs(check.output for check in self.compare)
        return [self.compare[position] for position in self._check_globs.match(*names)]

    def lets_nan_match(self, *names: str) -> bool:
        """Tell whether a check of the output that goes by these names takes NaN for a value like any other."""
        return any((check.model_extra or {}).get("nonfinite") == "match_all" for check in self.find_checks(*names))


def require_possible_elsewhere(plan: Plan) -> None:
    """Refuse a device that no machine has, so that an absent runtime or board can't hide `device: cdua`."""
    for role, side in (("model", plan.model), ("reference", plan.reference)):
        if side and side.runtime:
            require_possible_device(side.runtime, side, role)


def require_possible_device(runtime: str, side: SidePlan, role: str) -> None:
    kind = load_runtime(runtime)
    try:
        kind.require_possible_device(side.device, kind.Options.model_validate(side.options))
    except CaseError as error:
        raise CaseError("load", f"runtime {runtime} can't run the {role} on any machine: {error}") from None
