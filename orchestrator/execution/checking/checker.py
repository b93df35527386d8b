"""Applies a plan's checks to its outputs, batch after batch, and notes what they leave uncovered."""

from collections import Counter

from orchestrator.checks.base import Artefacts, Comparator
from orchestrator.checks.generation import Generation
from orchestrator.checks.running_check import Setting
from orchestrator.common import dtypes
from orchestrator.common.errors import CaseError, DataError
from orchestrator.common.wording import listing, to_file_name
from orchestrator.execution.checking import check_choice
from orchestrator.execution.checking.check_run import OF_THE_DATASET, CheckRun
from orchestrator.execution.checking.coverage import Coverage
from orchestrator.execution.checking.modes import load_mode
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.plan.keys import CheckSpec
from orchestrator.plan.plans import Plan
from orchestrator.records.findings import Findings
from orchestrator.records.results import Check


class Checker:
    def __init__(
        self, plan: Plan, findings: Findings | None = None, folder: str | None = None, *, all_mismatches: bool = False
    ) -> None:
        self.plan, self._folder, self._all_mismatches = plan, folder, all_mismatches
        self._findings = findings or Findings()
        self.runs: list[CheckRun] = []  # They are known from the first batch on.
        self._missing: list[Check] = []
        self._failures: dict[str, Check] = {}  # Of those that answering has shown, the first of each title.
        self._coverage: Coverage | None = None
        self._layout: object = None  # The other batches must share the first one's.
        self._prefixes: set[str] = set()
        self._repeats: Counter[str] = Counter()  # How often each prefix was wanted again.
        self._batches = 0

    def update(self, pairing: Pairing) -> None:
        if self._coverage is None:
            self._layout, self._coverage = _describe_layout(pairing), self._start(pairing)
        elif self._layout != _describe_layout(pairing):
            raise DataError(
                f"a batch with the outputs {listing(pairing.actual)} differs from the first: "
                "in its outputs, in which of them are expected, or in whether it has labels"
            )
        self._batches += 1
        for failure in pairing.failures:
            self._failures.setdefault(failure.title, failure)
        nans = []
        for run in self.runs:
            nans += run.update(pairing)
            if self.plan.dataset is None:  # Each check lets go of its evidence before the next one gathers any.
                run.conclude()
            run.get_part(pairing).release_pages(run.outputs)
        if self.runs and not (self._missing or self._failures) and all(run.given_up is not None for run in self.runs):
            raise DataError(f"output {self.runs[0].outputs[0]!r}: {self.runs[0].given_up}")
        for spot in self._coverage.blind_spots:
            if dtypes.holds_nan(pairing.actual[spot.output]):
                nans.append(spot)
            pairing.release_pages([spot.output])
        self._findings.see_nan(*nans)
        self._findings.notice(*pairing.notices)

    def _start(self, pairing: Pairing) -> Coverage:
        if not (pairing.actual or pairing.missing or self.plan.unchecked):
            raise CaseError("run", "there are no outputs to judge")
        plan = self.plan
        specs = check_choice.choose_default_checks(pairing, plan) if plan.compare is None else plan.compare
        matches = check_choice.match_outputs(specs, [*pairing.actual, *pairing.missing], pairing)
        for spec, names in zip(specs, matches, strict=True):
            self._add_checks(spec, check_choice.select_outputs(spec, names, pairing, plan), pairing, is_also=False)
        self._add_missing(pairing, specs, "")
        if also := pairing.also:
            for spec, names in zip(specs, check_choice.match_outputs(specs, also.expected or (), also), strict=True):
                mode = load_mode(spec)
                # Stored outputs have no logits, and can't be made again.
                if mode.needs_expected and not (issubclass(mode, Generation) or mode.needs_reruns):
                    self._add_checks(spec, names, pairing, is_also=True)
            self._add_missing(also, specs, OF_THE_DATASET)
        return Coverage(plan, pairing, specs, self.runs)

    def _add_checks(self, spec: CheckSpec, outputs: list[str], pairing: Pairing, *, is_also: bool) -> None:
        for names in check_choice.group_outputs(spec, outputs, pairing):
            artefacts = self._name_artefacts(names[0]) if issubclass(load_mode(spec), Comparator) else None
            classes, advice = pairing.batch.samples.classes, pairing.dtype_advice
            setting = Setting(spec.name, names, spec.region, spec.left_out, classes, artefacts, advice)
            self.runs.append(CheckRun(self.plan, spec, setting, is_also=is_also))

    def _add_missing(self, pairing: Pairing, specs: list[CheckSpec], prefix: str) -> None:
        mode = specs[0].name if specs else "tolerance"
        present = listing(pairing.actual) if pairing.missing else ""
        advice = _advise_on_missing(pairing) if pairing.missing else ""
        for name in pairing.missing:
            message = f"expected output {name!r} is missing; the outputs are {present} ({advice})"
            self._missing.append(
                Check(mode=mode, output=name, passed=False, message=prefix + message, failed_on="structure")
            )

    def _name_artefacts(self, name: str) -> Artefacts | None:
        """Two checks on one output, or names that differ only in letter case, must not share a file."""
        if self._folder is None:
            return None
        prefix = stem = to_file_name(name)
        while prefix.lower() in self._prefixes:
            self._repeats[stem] += 1
            prefix = f"{stem}_{self._repeats[stem] + 1}"
        self._prefixes.add(prefix.lower())
        return Artefacts(f"{self._folder}/{prefix}", self._all_mismatches)

    def finish(self) -> Findings:
        """Call it once, after the last batch."""
        findings, conclusions = self._findings, [run.conclude() for run in self.runs]
        if self._coverage:
            findings.uncovered += self._coverage.list_uncovered(self._batches)
            findings.notice(*self._coverage.find_notices(self._batches))
        findings.checks = [*self._failures.values(), *self._missing, *(each.result for each in conclusions)]
        findings.given_up += [each.why_unjudged for each in conclusions if each.why_unjudged]
        findings.notice(*(notice for each in conclusions for notice in each.notices))
        return findings


def _describe_layout(pairing: Pairing) -> object:
    expected = None if pairing.expected is None else {*pairing.expected, *pairing.missing}
    also = pairing.also and _describe_layout(pairing.also)
    return set(pairing.actual), expected, pairing.batch.samples.labels is None, also


def _advise_on_missing(pairing: Pairing) -> str:
    """Only an output that has no partner yet can be a missing one under another name."""
    spare = len(pairing.actual.keys() - (pairing.expected or {}).keys())
    if spare >= len(pairing.missing):
        return "see `rename`"
    leave_out = "list under `unchecked` what the model doesn't give out, such as its inner layers"
    return f"see `rename`, and {leave_out}" if spare else leave_out
