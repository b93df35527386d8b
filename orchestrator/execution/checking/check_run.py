"""Follows one of a case's checks from its first batch to its conclusion."""

import contextlib
import operator
from typing import NamedTuple

import numpy as np

from orchestrator import user_code
from orchestrator.checks.comparators.check import OutputCheck
from orchestrator.checks.exclusions import Exclusions, MaskReader
from orchestrator.checks.generation import GenerationCheck
from orchestrator.checks.metrics.check import MetricCheck
from orchestrator.checks.reruns import OutputReruns
from orchestrator.checks.running_check import Compared, OutputContext, RunningCheck, Setting
from orchestrator.common import dtypes
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Notice
from orchestrator.execution.checking.modes import load_mode
from orchestrator.execution.outputs.pairing import UNJUDGED, Pairing
from orchestrator.plan.keys import CheckSpec
from orchestrator.plan.plans import Plan
from orchestrator.records.findings import NanSighting
from orchestrator.records.results import Check

OF_THE_DATASET = "against the dataset's own `expected`: "
_KINDS_OF_CHECK: tuple[type[RunningCheck], ...] = (OutputCheck, MetricCheck, GenerationCheck)


class Conclusion(NamedTuple):
    """This is all that is kept of a check once it has seen its last batch."""

    result: Check
    notices: list[Notice]
    why_unjudged: str | None = None
    # What the controls need to know:
    compared: Compared = "values"
    expects_zeros: bool = False
    zeros_would_pass: bool = False
    why_zeros_pass: str | None = None
    is_own_choice: bool = False
    cannot_fail: bool = False


class CheckRun:
    """It judges one output, or those that a metric reads together."""

    def __init__(self, plan: Plan, spec: CheckSpec, setting: Setting, *, is_also: bool) -> None:
        """With `is_also`, it compares with the dataset's own expected outputs, in a case that has others too."""
        self._plan, self.spec, self._setting, self.is_also = plan, spec, setting, is_also
        self.outputs, self.mode = setting.outputs, load_mode(spec)
        # A user's own mode may import as it goes.
        self._scope = user_code.get_scope(spec.mode) if user_code.is_code(spec.mode) else contextlib.nullcontext()
        kind = next(kind for kind in _KINDS_OF_CHECK if issubclass(self.mode, kind.runs))
        self._check: RunningCheck | None = kind(self.mode(spec.options), setting)
        self._mask = MaskReader(setting.left_out.mask) if setting.left_out.mask else None
        self.given_up: str | None = None
        self.conclusion: Conclusion | None = None

    def start_twin(self) -> "CheckRun":
        """Return the same check, with no batch seen and no files to write."""
        return CheckRun(self._plan, self.spec, self._setting._replace(artefacts=None), is_also=self.is_also)

    @property
    def has_failed(self) -> bool:
        """Tell whether the batches so far fail it, whatever follows."""
        if self._check is None:
            return not self.conclude().result.passed
        return self.given_up is not None or self._check.has_failed

    def get_part(self, pairing: Pairing) -> Pairing:
        return pairing.also if self.is_also and pairing.also else pairing

    def update(self, pairing: Pairing) -> list[NanSighting]:
        """Return the NaN among what the check leaves out."""
        pairing, name, check = self.get_part(pairing), self.outputs[0], self._check
        assert check is not None
        if pairing.actual[name] is UNJUDGED:
            return []
        if not (self.given_up or check.has_fault):
            try:
                with self._scope:
                    context = self._build_context(pairing, check)
                    check.excerpts.meet(context.samples.names or ())
                    check.update(pairing.actual, pairing.expected, context)
            except DataError as error:  # The other checks go on, so that this hides no failure of theirs.
                self.given_up = str(error)
        if (self.given_up or check.has_fault) and not (check.met_nan or self._lets_nan_match(pairing)):
            # It reads no further, and an `xfail` must not excuse the NaN that it would have met.
            check.met_nan = dtypes.holds_nan([pairing.actual[each] for each in self.outputs])
        return [NanSighting(name, "left out", self._lets_nan_match(pairing))] if check.hides_nan else []

    def _lets_nan_match(self, pairing: Pairing) -> bool:
        return self._plan.lets_nan_match(*pairing.get_names(self.outputs[0]))

    def _build_context(self, pairing: Pairing, check: RunningCheck) -> OutputContext:
        name, samples = self.outputs[0], pairing.get_samples(self.outputs[0])
        if self._mask and name in pairing.by_step:
            raise DataError("`mask` names an input of the prompt, which says nothing of the answer's steps")
        mask = pairing.read_mask(self._mask) if self._mask else None
        unpadded, own = pairing.unpadded.get(name), pairing.batch.for_model
        if self._mask and self._mask.name == own.mask_name and own.real is not None and not own.real.all():
            self._require_tokens(pairing, name)
            if isinstance(known := pairing.known_padding.get(name), np.ndarray):  # It lies along the right axes.
                mask, unpadded = None, known
        ignore = check.list_ignored_labels(samples.unlabelled)
        exclusions = Exclusions(unpadded, mask, self._setting.left_out.mask, ignore)
        size = samples.rows if self._plan.dataset else None
        reruns = OutputReruns(pairing.reruns, operator.itemgetter(name)) if pairing.reruns else None
        as_typed = name in pairing.as_typed
        return OutputContext(samples, size, exclusions, pairing.passages, as_typed, reruns, pairing.departures)

    def _require_tokens(self, pairing: Pairing, name: str) -> None:
        """Refuse the texts' mask on an output that may only be as wide as they are long."""
        output = pairing.actual[name]
        if isinstance(output, np.ndarray) and pairing.known_padding.get(name, output) is None and output.ndim > 1:
            raise DataError(
                "`mask` marks tokens, and no axis counts those; the check's `output` can leave this one out"
            )
        is_open = name not in pairing.known_padding and self.spec.output is None and getattr(output, "ndim", 0) == 2
        if is_open and any(getattr(each, "ndim", 0) > 2 for each in pairing.actual.values()):
            raise DataError("`mask` marks tokens, and this output may be pooled; name those with tokens in `output`")

    def conclude(self) -> Conclusion:
        """The first call also lets go of the evidence."""
        if self.conclusion is None:
            assert self._check is not None
            self.conclusion, self._check = self._draw_conclusion(self._check), None
        return self.conclusion

    def _draw_conclusion(self, check: RunningCheck) -> Conclusion:
        prefix = OF_THE_DATASET if self.is_also else ""
        try:
            if self.given_up is not None:
                raise DataError(self.given_up)
            with self._scope:
                result, verdict = check.conclude()
        except DataError as error:
            result = Check(mode=self.spec.name, output=check.output, passed=False, message=f"not judged: {error}")
            result.failed_on = "nan" if check.met_nan else "structure"
            return Conclusion(result, [], f"output {check.output!r}: {prefix}{error}")
        if not self.mode.is_built_in():  # A history may be read where it isn't installed.
            result.directions = {name: way for name in result.metrics if (way := self.mode.get_direction(name))}
        if prefix:
            result.message = prefix + result.message
        return Conclusion(
            result,
            [notice.about(result.title) for notice in check.notices],
            compared=check.compared,
            expects_zeros=check.expects_zeros,
            zeros_would_pass=verdict.zeros_would_pass,
            why_zeros_pass=verdict.why_zeros_pass,
            is_own_choice=verdict.is_own_choice or not self.mode.needs_expected,
            cannot_fail=verdict.cannot_fail,
        )
