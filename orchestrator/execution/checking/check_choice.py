"""Chooses which checks a case gets, and on which outputs. Only its first batch can tell."""

import functools
from collections.abc import Iterable

import numpy as np

from orchestrator.checks.base import LED_ANSWERS
from orchestrator.checks.generation import Generation
from orchestrator.checks.metrics.base import TaskMetric
from orchestrator.common import dtypes
from orchestrator.common.errors import DataError
from orchestrator.common.wording import suggest
from orchestrator.execution.checking.modes import load_mode
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.plan.globs import Globs
from orchestrator.plan.keys import CheckSpec
from orchestrator.plan.plans import Plan


@functools.cache
def _build_plain_check(mode: str, output: str | None = None) -> CheckSpec:
    return CheckSpec(mode=mode, output=output)


def choose_default_checks(pairing: Pairing, plan: Plan) -> list[CheckSpec]:
    if plan.unchecked and not (pairing.actual or pairing.missing):
        return []
    if pairing.roles.default_mode:
        return [_build_plain_check(pairing.roles.default_mode, pairing.roles.default_output)]
    labels, needs_a_check = pairing.batch.samples.labels, pairing.expected is None and plan.benchmark is None
    if example := pairing.roles.advised_metric:
        if needs_a_check:
            raise DataError(f"with no `reference` there is no default check; name one, such as {example}, in `compare`")
    elif isinstance(labels, np.ndarray) and labels.dtype != dtypes.TEXT:
        return [_build_plain_check("top_k")]
    if labels is not None and needs_a_check:
        raise DataError("the labels aren't class ids, so there is no default check; name a metric in `compare`")
    return [] if pairing.expected is None else [_build_plain_check("tolerance")]


def match_outputs(specs: list[CheckSpec], outputs: Iterable[str], pairing: Pairing) -> list[list[str]]:
    """Return for each spec the outputs that its `output` matches."""
    if all(spec.output is None for spec in specs):
        return [list(outputs)] * len(specs)
    globs, matches = Globs(spec.output for spec in specs), [list[str]() for _ in specs]
    for name in outputs:
        for position in globs.match(*pairing.get_names(name)):
            matches[position].append(name)
    return matches


def select_outputs(spec: CheckSpec, matches: list[str], pairing: Pairing, plan: Plan) -> list[str]:
    """Return those that it judges, of the actual and the missing outputs that it `matches`."""
    kind, roles = load_mode(spec), pairing.roles
    meant = roles.choose_view(kind) if spec.output is None else None
    named = [name for name in matches if name in pairing.actual and meant in (None, name)]
    labels = None if named and pairing.by_step.issuperset(named) else pairing.batch.samples.labels
    given = {key for key, has in (("expected", pairing.expected), ("labels", labels)) if has is not None}
    given |= {LED_ANSWERS} if roles.is_led else set()
    given |= {"reference"} if pairing.reruns else set()
    if need := spec.find_unmet_need(given):  # Planning can't tell for a user's own mode, or a dataset that may lack it.
        raise DataError(f"{need}, and the batch has none")
    stands_alone = kind.find_lack(spec.options, given - {"expected", "reference"}) is None
    usable = pairing.actual if stands_alone else pairing.expected or {}
    selected = [name for name in matches if name in usable]
    if meant in selected:
        return [str(meant)]
    if meant in pairing.actual and not stands_alone:
        raise DataError(f"mode {spec.name} reads {meant!r}, which `expected` lacks; it needs a `reference`")
    # A softmax of token ids, say, would pass anything. Only what a hook has made may stand in.
    if meant and not (selected := [name for name in selected if name not in roles.views]):
        also = ", and whether there is a `tokenizer`" if meant == roles.text else ""
        advice = f"see `unchecked` and `postprocess`{also}"
        raise DataError(f"mode {spec.name} reads {meant!r}, and there is no such output; {advice}")
    if spec.output is None and kind.accepts_labels:  # State holds no scores.
        selected = [name for name in selected if name not in pairing.carried]
    if selected or any(name not in pairing.actual for name in matches):
        return selected
    subject = f"mode {spec.name}" if spec.output is None else f"`output: {spec.output}`"
    if matches:
        raise DataError(f"{subject} finds no output that has an expected value")
    but = " but for `unchecked` ones" if plan.unchecked else ""
    advice = f"; {suggest(spec.output, pairing.actual)}" if spec.output and pairing.actual else ""
    raise DataError(f"{subject} matches no output{but}{advice}")


def group_outputs(spec: CheckSpec, outputs: list[str], pairing: Pairing) -> list[list[str]]:
    """Return the outputs of each check that a spec comes to."""
    kind = load_mode(spec)
    if issubclass(kind, Generation):
        tokens, scores = pairing.roles.tokens, pairing.roles.scores
        needed = [tokens] if pairing.departures else [tokens, scores]
        if not set(needed) <= pairing.actual.keys() & (pairing.expected or {}).keys():
            raise DataError(
                f"mode {spec.name} needs {' and '.join(map(repr, needed))}; see `unchecked` and `postprocess`"
            )
        return [[name for name in pairing.roles.views if name in pairing.actual]]
    if outputs and issubclass(kind, TaskMetric):
        selected = {name: pairing.actual[name] for name in outputs if name in pairing.actual}
        if together := kind.list_joint_outputs(spec.options, selected):
            return [together]
    return [[name] for name in outputs]
