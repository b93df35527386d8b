"""Finds what a case's checks leave unread, and whether a wrong model could hide there."""

from collections.abc import Iterator, Sequence

from orchestrator.checks.base import COMPARATORS
from orchestrator.common.notices import Code, Notice, doubt, note, warning
from orchestrator.common.wording import listing
from orchestrator.execution.checking.check_run import CheckRun
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.plan.keys import CheckSpec
from orchestrator.plan.plans import Plan
from orchestrator.records.findings import NanSighting

_ADVICE = "add one, or list it under `unchecked`"


class Coverage:
    """It is worked out from the first batch."""

    def __init__(self, plan: Plan, pairing: Pairing, specs: list[CheckSpec], runs: Sequence[CheckRun]) -> None:
        seen = {name for run in runs if not run.is_also for name in run.outputs}
        seen_whole = {name for run in runs if not run.is_also and run.spec.region is None for name in run.outputs}
        self.blind_spots = [  # NaN in these outputs would go unseen by the checks.
            NanSighting(name, "outside region", plan.lets_nan_match(*pairing.get_names(name)))
            if name in seen
            else NanSighting(name, "uncovered")
            for name in pairing.actual
            if name not in seen_whole
        ]
        self._checked = {name for run in runs for name in run.outputs}
        self._unread: list[str] = []
        self._stored: list[str] = []  # Outputs whose stored expected values no check reads.
        self._state: list[str] = []  # Outputs that feed the `state`, and that no check reads.
        self._is_state_on_one_side = not pairing.has_their_state_unpaired
        self._of_labels = list(_warn_of_labels(pairing, specs))
        if specs:  # A bare benchmark asks about no output at all.
            self._sort_outputs(plan, pairing, specs, runs, seen)

    def _sort_outputs(
        self, plan: Plan, pairing: Pairing, specs: list[CheckSpec], runs: Sequence[CheckRun], seen: set[str]
    ) -> None:
        # With labels, the default check only reports on `expected`, and nobody chose that.
        goes_by_labels = plan.compare is None and any(spec.mode == "top_k" for spec in specs)
        comparing = [] if goes_by_labels else [run for run in runs if run.mode.needs_expected and not run.is_also]
        compared = {name for run in comparing for name in run.outputs}
        # Any view of an answer stands for all, but for those that the suite has stored.
        if views := set(pairing.roles.views):
            seen |= views if seen & views else set()
            compared |= views if plan.reference and compared & views else set()
        for name in pairing.actual:
            is_expected = name in (pairing.expected or ())
            if is_expected and name not in compared and plan.reference is None:
                self._stored.append(name)
            elif name in pairing.carried and name not in seen:
                self._state.append(name)
            elif name not in (compared if is_expected else seen):
                self._unread.append(name)
        if pairing.also and pairing.also.expected:
            also_compared = {name for run in runs if run.is_also for name in run.outputs}
            self._stored += [name for name in pairing.also.expected if name not in {*also_compared, *self._stored}]

    def list_uncovered(self, batches: int) -> list[str]:
        is_judged_by_effect = batches > 1 and self._is_state_on_one_side
        return list(dict.fromkeys([*self._stored, *self._unread, *([] if is_judged_by_effect else self._state)]))

    def find_notices(self, batches: int) -> Iterator[Notice]:
        yield from self._of_labels
        if self._stored:
            text = f"no check compares {listing(self._stored)} with its `expected` value; {_ADVICE}"
            yield doubt(text, Code.UNCOVERED_OUTPUT)
        unread = [name for name in self._unread if name not in self._stored]
        if self._state and batches == 1:
            text = f"no check covers {listing(self._state)}, and with one batch that `state` is never fed back"
            yield doubt(f"{text}; {_ADVICE}", Code.UNCOVERED_OUTPUT)
        elif self._is_state_on_one_side:
            yield from (note(f"output {name!r} feeds the `state`, and is judged by its effect") for name in self._state)
        else:
            unread += self._state
        if uncompared := [name for name in unread if name in self._checked]:
            text = f"no check compares {listing(uncompared)} with the reference's output; add one that does"
            yield warning(text, Code.UNCOVERED_OUTPUT)
        if unchecked := [name for name in unread if name not in self._checked]:
            yield warning(f"no check covers {listing(unchecked)}; {_ADVICE}", Code.UNCOVERED_OUTPUT)


def _warn_of_labels(pairing: Pairing, specs: list[CheckSpec]) -> Iterator[Notice]:
    samples = pairing.batch.samples
    if samples.labels is None or samples.labels_are_optional or any(map(_may_read_labels, specs)):
        return
    if specs:
        yield warning("no check reads the labels", Code.UNUSED_LABELS)
    else:
        yield doubt("no check reads the labels; name a metric in `compare`, or leave them out", Code.UNUSED_LABELS)


def _may_read_labels(spec: CheckSpec) -> bool:
    kind = COMPARATORS[spec.mode]
    return kind.accepts_labels or spec.left_out.ignore is not None or not kind.is_built_in()
