"""Applies a case's checks to its outputs, batch after batch."""

import functools
import itertools
from collections.abc import Sequence

from pydantic import ValidationError

from orchestrator.comparators.base import COMPARATORS, Artefacts, Comparator
from orchestrator.comparators.check import ABSENT, OutputCheck
from orchestrator.errors import CaseError, DataError, UsageError
from orchestrator.execution.pairing import Step
from orchestrator.results import Check
from orchestrator.suite.case import CheckSpec
from orchestrator.suite.messages import explain
from orchestrator.wording import file_name, listing, matches_glob, suggest


@functools.cache
def _plain_check(mode: str) -> CheckSpec:
    return CheckSpec(mode=mode)


def default_checks(step: Step) -> list[CheckSpec]:
    if step.labels is not None:
        return [_plain_check("top_k")]
    return [] if step.expected is None else [_plain_check("tolerance")]


class Judge:
    def __init__(
        self, specs: Sequence[CheckSpec] | None, folder: str | None = None, *, all_mismatches: bool = False
    ) -> None:
        self.specs, self._folder, self._all_mismatches = specs, folder, all_mismatches
        self._checks: list[tuple[str, OutputCheck]] = []
        self._missing: dict[str, Check] = {}
        self._names: set[str] | None = None
        self._prefixes: set[str] = set()
        self.uncovered: list[str] = []
        self.errors: list[str] = []  # Of checks that were given up.
        self.ignores_labels = False

    @property
    def covered(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self._checks))

    def update(self, step: Step) -> None:
        if self._names is None:
            self._start(step)
        elif self._names != step.actual.keys():
            raise DataError(
                f"one batch gave the outputs {listing(sorted(self._names))}, another {listing(step.actual)}"
            )
        elif self._given != (step.labels is None, step.expected and set(step.expected)):
            raise DataError("the batches differ in whether they have labels, or in which outputs they expect")
        for name in step.missing:
            message = f"expected output {name!r} is missing; the outputs are {listing(step.actual)} (see `rename`)"
            mode = self.specs[0].mode if self.specs else "tolerance"
            self._missing.setdefault(name, Check(mode=mode, output=name, passed=False, message=message))
        for name, check in list(self._checks):
            expected = (step.expected or {}).get(name, ABSENT) if check.compares else ABSENT
            try:
                check.update(step.actual[name], expected, step.labels, step.feed.texts)
            except DataError as error:
                self._give_up(name, check, error)

    def _give_up(self, name: str, check: OutputCheck, error: DataError) -> None:
        """One check that can't be judged must not hide another's failure."""
        self._checks.remove((name, check))
        self.errors.append(f"output {name!r}: {error}")
        if not self._checks and not self._missing:
            raise DataError(self.errors[0]) from None

    def _start(self, step: Step) -> None:
        self._names, self._given = set(step.actual), (step.labels is None, step.expected and set(step.expected))
        if not step.actual and not step.missing:
            raise CaseError("run", "there are no outputs to judge")
        self.specs = default_checks(step) if self.specs is None else self.specs
        for spec in self.specs:
            for name in self._outputs_for(spec, step):
                comparator = _comparator(spec)
                artefacts = self._artefacts(name) if self._folder else None
                self._checks.append((name, OutputCheck(_mode_name(spec), comparator, name, spec.region, artefacts)))
        self.ignores_labels = step.labels is not None and not any(map(_may_read_labels, self.specs))
        compared = {name for name, check in self._checks if check.compares}
        covered = set(self.covered) - (set(step.expected or ()) - compared)  # `range` says nothing of `expected`.
        self.uncovered = [name for name in step.actual if name not in covered]

    def _outputs_for(self, spec: CheckSpec, step: Step) -> list[str]:
        comparator = _comparator(spec)
        given = {key for key, has in (("expected", step.expected), ("labels", step.labels)) if has is not None}
        if lack := comparator.lacks(comparator.options, given):
            raise DataError(f"mode {_mode_name(spec)} needs {lack}, and the batch has none")
        stands_alone = comparator.lacks(comparator.options, given - {"expected"}) is None
        usable = list(step.actual if stands_alone else step.expected or ())
        if spec.output is None:
            return usable

        def matching(names: Sequence[str]) -> list[str]:
            glob = spec.output or ""
            return [
                name for name in names if matches_glob(name, glob) or matches_glob(step.aliases.get(name, name), glob)
            ]

        if not matching([*usable, *step.missing]):
            if matching(list(step.actual)):
                raise DataError(f"`output: {spec.output}` names no output that has an expected value")
            raise DataError(f"`output: {spec.output}` matches no output; {suggest(spec.output, step.actual)}")
        return matching(usable)

    def _artefacts(self, name: str) -> Artefacts:
        """Two checks on one output, or names that differ only in letter case, must not share a file."""
        prefix = stem = file_name(name)
        for number in itertools.count(2):
            if prefix.lower() not in self._prefixes:
                break
            prefix = f"{stem}_{number}"
        self._prefixes.add(prefix.lower())
        return Artefacts(f"{self._folder}/{prefix}", self._all_mismatches)

    def results(self) -> list[Check]:
        checks = list(self._missing.values())
        for name, check in list(self._checks):
            try:
                checks.append(check.result())
            except DataError as error:
                self._give_up(name, check, error)
        if self.errors and all(check.passed for check in checks):
            raise DataError(self.errors[0])
        return checks


def _may_read_labels(spec: CheckSpec) -> bool:
    kind = COMPARATORS[spec.mode]
    return kind.accepts_labels or not kind.__module__.startswith("orchestrator.")


def _mode_name(spec: CheckSpec) -> str:
    return spec.mode.rpartition("/")[2]


def _comparator(spec: CheckSpec) -> Comparator:
    try:
        return COMPARATORS[spec.mode](spec.options)
    except UsageError as error:
        raise CaseError("load", str(error)) from None
    except ValidationError as error:
        mistakes = explain(error, COMPARATORS[spec.mode].Options, spec.model_extra)
        raise CaseError("load", f"options of {_mode_name(spec)}: {'; '.join(each[1] for each in mistakes)}") from None
