"""Applies a plan's checks to its outputs, batch after batch, and notes what they leave uncovered."""

import contextlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from orchestrator import dtypes, user_code
from orchestrator.comparators.base import COMPARATORS, Artefacts, Comparator
from orchestrator.comparators.check import ABSENT, OutputCheck, Samples
from orchestrator.dtypes import Array, Values
from orchestrator.errors import CaseError, DataError
from orchestrator.execution import check_choice, padding
from orchestrator.execution.modes import mode_of
from orchestrator.execution.pairing import UNJUDGED, Pairing
from orchestrator.findings import Findings, NanSighting
from orchestrator.mapped_files import release_pages
from orchestrator.metrics.base import TaskMetric
from orchestrator.metrics.check import MetricCheck
from orchestrator.metrics.generation import VIEWS, Generation, GenerationCheck
from orchestrator.notices import Code, Notice, note
from orchestrator.plan.keys import CheckSpec
from orchestrator.plan.plans import Plan
from orchestrator.results import Check
from orchestrator.wording import file_name, listing

_OF_THE_DATASET = "against the dataset's own `expected`: "


class _Concluded(NamedTuple):
    """All that is kept of a check once it has seen its last batch."""

    result: Check
    notices: list[Notice]
    why_unjudged: str | None = None


@dataclass(slots=True)
class _Running:
    """One check, of one output or of those that a metric reads together."""

    spec: CheckSpec
    check: OutputCheck | MetricCheck | GenerationCheck | _Concluded
    outputs: list[str]
    compares: bool  # With what is expected.
    is_also: bool  # It reads `Pairing.also`.
    scope: contextlib.AbstractContextManager[None]  # A user's own mode may import as it goes.
    given_up: str | None = None


class Checker:
    def __init__(
        self, plan: Plan, findings: Findings | None = None, folder: str | None = None, *, all_mismatches: bool = False
    ) -> None:
        self._plan, self._folder, self._all_mismatches = plan, folder, all_mismatches
        self._findings = findings or Findings()
        self._running: list[_Running] = []
        self._missing: list[Check] = []
        self._blind_spots: list[NanSighting] = []  # Where NaN would go unseen by the checks.
        self._layout: object = None  # Of the first batch, which the others must share.
        self._prefixes: set[str] = set()
        self._repeats: Counter[str] = Counter()  # Of a prefix.
        self._unjudged_state: list[str] = []  # Outputs that only one side has.
        self._batches = self._given_up = 0

    @property
    def covered(self) -> list[str]:
        return list(dict.fromkeys(name for each in self._running if not each.is_also for name in each.outputs))

    def outputs_behind(self, checks: Iterable[Check]) -> set[str]:
        """A check goes by the name of its first."""
        titles = {(check.mode, check.output) for check in checks}
        alike = (each for each in self._running if (each.spec.name, each.outputs[0]) in titles)
        return {output or "" for _, output in titles} | {name for each in alike for name in each.outputs}

    def update(self, pairing: Pairing, *, is_last: bool = False) -> None:
        """With `is_last`, each check lets go of its evidence before the next one gathers any."""
        if self._layout is None:
            self._layout = _layout_of(pairing)
            self._start(pairing)
        elif self._layout != _layout_of(pairing):
            raise DataError(
                f"a batch with the outputs {listing(pairing.actual)} differs from the first: "
                "in its outputs, in which of them are expected, or in whether it has labels"
            )
        self._batches += 1
        nans = []
        for each in self._running:
            own = pairing.also if each.is_also and pairing.also else pairing
            if each.given_up is None:
                nans += self._update(each, own)
            if is_last:
                each.check = _concluded(each)
            self._release(each.outputs, own)
        for spot in self._blind_spots:
            if dtypes.holds_nan(pairing.actual[spot.output]):
                nans.append(spot)
            self._release([spot.output], pairing)
        self._findings.see_nan(*nans)
        if pairing.notices:
            self._findings.notice(*pairing.notices)

    def _release(self, outputs: list[str], pairing: Pairing) -> None:
        """Or all the files of a dump would end up in memory together."""
        for name in outputs if len(pairing.actual) > 1 else ():
            release_pages(pairing.actual[name])
            release_pages((pairing.expected or {}).get(name))

    def _update(self, running: _Running, pairing: Pairing) -> list[NanSighting]:
        """Returns the NaN among what the check leaves out."""
        name, check = running.outputs[0], running.check
        assert not isinstance(check, _Concluded)
        if pairing.actual[name] is UNJUDGED:
            return []
        try:
            if check.left_out.mask and name in pairing.by_step:
                raise DataError("`mask` names an input of the prompt, which says nothing of the answer's steps")
            mask = pairing.mask(check.left_out.mask) if check.left_out.mask else None
            with running.scope:
                if isinstance(check, MetricCheck):
                    self._update_metric(check, running.outputs, pairing, mask)
                elif isinstance(check, GenerationCheck):
                    assert pairing.expected and pairing.passages
                    check.update(pairing.actual, pairing.expected, pairing.batch, pairing.passages)
                else:
                    self._update_comparator(check, pairing, mask)
            if check.hides_nan:
                return [NanSighting(name, "left out", self._plan.lets_nan_match(*pairing.names_of(name)))]
        except DataError as error:  # The other checks go on, so that this hides no failure of theirs.
            running.given_up, self._given_up = str(error), self._given_up + 1
            if self._given_up == len(self._running) and not self._missing:
                raise DataError(f"output {self._running[0].outputs[0]!r}: {self._running[0].given_up}") from None
        return []

    def _update_comparator(self, check: OutputCheck, pairing: Pairing, mask: Array | None) -> None:
        name, batch = check.output, pairing.batch_for(check.output)
        expected = (pairing.expected or {}).get(name, ABSENT) if check.compares else ABSENT
        size, ignore = batch.rows if self._plan.dataset else None, check.ignored_labels(batch.unlabelled)
        unpadded = pairing.unpadded.get(name)
        passages = pairing.passages if unpadded is pairing.real else None
        samples = Samples(batch.labels, batch.texts, size, mask, unpadded, ignore, passages, batch.classes)
        check.update(pairing.actual[name], expected, samples, as_typed=name in pairing.as_typed)

    def _update_metric(self, check: MetricCheck, outputs: list[str], pairing: Pairing, mask: Array | None) -> None:
        if isinstance(pairing.unpadded.get(check.output), np.ndarray):
            real = padding.real_tokens(pairing.batch) if pairing.real is None else pairing.real
            mask = mask & real if mask is not None and real is not None and mask.shape == real.shape else mask
            mask = real if mask is None else mask
        own, theirs = (_outputs_among(side or {}, outputs) for side in (pairing.actual, pairing.expected))
        check.update(own, theirs, mask, pairing.batch_for(check.output), has_dataset=self._plan.dataset is not None)

    def _start(self, pairing: Pairing) -> None:
        if not (pairing.actual or pairing.missing or self._plan.unchecked):
            raise CaseError("run", "there are no outputs to judge")
        specs = check_choice.default_checks(pairing, self._plan) if self._plan.compare is None else self._plan.compare
        matches = check_choice.matches_of(specs, [*pairing.actual, *pairing.missing], pairing)
        for spec, names in zip(specs, matches, strict=True):
            self._add_checks(spec, check_choice.outputs_for(spec, names, pairing, self._plan), pairing, is_also=False)
        self._add_missing(pairing, specs, "")
        if also := pairing.also:
            for spec, names in zip(specs, check_choice.matches_of(specs, also.expected or (), also), strict=True):
                if issubclass(mode_of(spec), Generation):  # It has no logits.
                    continue
                self._add_checks(spec, names if COMPARATORS[spec.mode].needs_expected else [], pairing, is_also=True)
            self._add_missing(also, specs, _OF_THE_DATASET)
        self._note_what_is_uncovered(pairing, specs)

    def _add_checks(self, spec: CheckSpec, outputs: list[str], pairing: Pairing, *, is_also: bool) -> None:
        scope = user_code.scope_of(spec.mode) if user_code.is_code(spec.mode) else contextlib.nullcontext()
        for names in check_choice.grouped(spec, outputs, pairing):
            mode, left_out = mode_of(spec)(spec.options), spec.left_out
            check: OutputCheck | MetricCheck | GenerationCheck
            if isinstance(mode, TaskMetric):
                mode.know_classes(pairing.batch.classes or {})
                check = MetricCheck(spec.name, mode, names[0], spec.region, left_out=left_out)
            elif isinstance(mode, Generation):
                check = GenerationCheck(spec.name, mode, spec.region, left_out)
            else:
                assert isinstance(mode, Comparator)
                check = OutputCheck(
                    spec.name, mode, names[0], spec.region, self._artefacts(names[0]), left_out=left_out
                )
                check.advice_on_integers = pairing.dtype_advice
            self._running.append(_Running(spec, check, names, check.compares, is_also, scope))

    def _add_missing(self, pairing: Pairing, specs: list[CheckSpec], prefix: str) -> None:
        mode = specs[0].name if specs else "tolerance"
        present = listing(pairing.actual) if pairing.missing else ""
        for name in pairing.missing:
            message = f"expected output {name!r} is missing; the outputs are {present} (see `rename`)"
            self._missing.append(Check(mode=mode, output=name, passed=False, message=prefix + message))

    def _note_what_is_uncovered(self, pairing: Pairing, specs: list[CheckSpec]) -> None:
        checks = [(name, each) for each in self._running if not each.is_also for name in each.outputs]
        seen, seen_whole = {name for name, _ in checks}, {name for name, each in checks if each.spec.region is None}
        # With labels, the default check only reports on `expected`, and nobody chose that.
        goes_by_labels = self._plan.compare is None and any(spec.mode == "top_k" for spec in specs)
        compared = {name for name, each in checks if each.compares and not goes_by_labels}
        # Any view of an answer stands for all, but for those that the suite has stored to be compared.
        really_seen = seen | VIEWS if self._plan.generate and seen & VIEWS else seen
        really_compared = (
            compared | VIEWS if self._plan.generate and self._plan.reference and compared & VIEWS else compared
        )
        for name in pairing.actual:
            if name not in seen:
                self._blind_spots.append(NanSighting(name, "uncovered"))
            elif name not in seen_whole:
                may_match = self._plan.lets_nan_match(*pairing.names_of(name))
                self._blind_spots.append(NanSighting(name, "outside region", may_match))
            # `range` says nothing of `expected`. A bare benchmark asks about no output at all.
            if specs and name in pairing.carried and name not in seen and not pairing.their_unpaired_state:
                self._unjudged_state.append(name)
            elif specs and name not in (really_compared if name in (pairing.expected or ()) else really_seen):
                self._findings.uncovered.append(name)
        batch = pairing.batch
        if (
            batch.labels is not None
            and not batch.labels_are_optional
            and not any(map(check_choice.may_read_labels, specs))
        ):
            self._findings.notice(Notice("no check reads the labels", Code.UNUSED_LABELS))

    def _artefacts(self, name: str) -> Artefacts | None:
        """Two checks on one output, or names that differ only in letter case, must not share a file."""
        if self._folder is None:
            return None
        prefix = stem = file_name(name)
        while prefix.lower() in self._prefixes:
            self._repeats[stem] += 1
            prefix = f"{stem}_{self._repeats[stem] + 1}"
        self._prefixes.add(prefix.lower())
        return Artefacts(f"{self._folder}/{prefix}", self._all_mismatches)

    def finish(self) -> Findings:
        """Once, after the last batch."""
        findings, concluded = self._findings, list(map(_concluded, self._running))
        if self._batches > 1:
            text = "output {!r} feeds the `state`, and is judged by its effect"
            findings.notice(*(note(text.format(name)) for name in self._unjudged_state))
        else:
            findings.uncovered += self._unjudged_state
        findings.checks = [*self._missing, *(each.result for each in concluded)]
        findings.given_up += [each.why_unjudged for each in concluded if each.why_unjudged]
        findings.notice(*(notice for each in concluded for notice in each.notices))
        return findings


def _concluded(running: _Running) -> _Concluded:
    check, prefix = running.check, _OF_THE_DATASET if running.is_also else ""
    if isinstance(check, _Concluded):
        return check
    try:
        if running.given_up is not None:
            raise DataError(running.given_up)
        with running.scope:
            result = check.result()
    except DataError as error:
        result = Check(mode=running.spec.name, output=check.output, passed=False, message=f"not judged: {error}")
        return _Concluded(result, [], f"output {check.output!r}: {prefix}{error}")
    if prefix:
        result.message = prefix + result.message
    return _Concluded(result, [notice.about(result.title) for notice in check.notices])


def _outputs_among(side: Values, names: list[str]) -> Any:
    """Several as a dict, and None if the side lacks one."""
    if not all(name in side for name in names):
        return None
    return side[names[0]] if len(names) == 1 else {name: side[name] for name in names}


def _layout_of(pairing: Pairing) -> object:
    expected = None if pairing.expected is None else {*pairing.expected, *pairing.missing}
    return set(pairing.actual), expected, pairing.batch.labels is None, pairing.also and _layout_of(pairing.also)
