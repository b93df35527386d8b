"""Find the node at which a failing case parts from its reference."""

import statistics
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orchestrator import verdict
from orchestrator.analysis.locate.layers import find_first_bad_layer, find_first_overflow, measure_layers, start_layer
from orchestrator.analysis.locate.probe import Probe
from orchestrator.analysis.locate.reproducer import write_reproducer
from orchestrator.analysis.spread import measure_spread
from orchestrator.common.dtypes import Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_number, listing
from orchestrator.execution.answering.answerer import Answerer
from orchestrator.execution.batches.side_batch import SideBatch, has_rows
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.evaluation import evaluate
from orchestrator.execution.job import Job
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.execution.work import Work
from orchestrator.records.analyses import Culprit, DifferingWeight, Layer, Located
from orchestrator.tensors.plain.signature import copy_value

_ROUNDING = 1e-5  # float32 arithmetic explains a relative error of this size.
_NOISY_LAYERS = 5


@dataclass
class LocateCase(Work[Located]):
    reproducer_folder: str
    even_if_passed: bool

    def perform(self, job: Job) -> Located:
        run = CaseRun(job)
        assert run.model is not None and run.reference is not None
        worst = _WorstBatch(run)
        checks = verdict.list_judged_checks(evaluate(run, worst.update))
        failing = [check.output or "" for check in checks if not check.passed]
        found = Located(case=job.task.id, passed=not failing)
        if found.passed:
            found.notes.append("The sides agree: the case passes.")
            if not self.even_if_passed:
                return found
        for side in run.sides:
            if not side.runtime.request.model.lower().endswith(".onnx"):
                raise DataError(f"locate looks into ONNX graphs, and the {side.role} is not one")
        # The reference's outputs take the model's names, wherever the case pairs them by others.
        own_names = {new: old for old, new in (job.plan.rename or {}).items()}
        own_names = own_names or {other: own for own, other in worst.pairing.aliases.items()}
        renamed = {} if job.plan.postprocess else own_names
        batches = _cut_to_one_size(run, worst.pairing)
        model = _open_probe(run.model, batches[0], {}, _adopt_state(*worst.states))
        reference = _open_probe(run.reference, batches[1], renamed, worst.states[1])
        if differing := _list_differing_inputs(model, reference):
            found.notes.append(
                f"The sides get different values for {listing(differing)}, and the nodes that read those are blamed "
                "for it: look at `feed` and `preprocess` first."
            )
        if run.intake.regroups:
            found.notes.append("Both graphs were run on one batch, so what `reference.batch` changes isn't seen here.")
        if run.model.has_later_steps:
            found.notes.append("Both graphs were run on the prompts alone, so a fault in a later step isn't seen here.")
        outputs = [name for name in (renamed.get(each, each) for each in failing) if name in model.outputs]
        layers = found.layers = measure_layers(model, reference)
        overflow = None if found.passed else find_first_overflow(model, reference)
        if not (layers or overflow):
            raise DataError("the two graphs have no tensor's name in common, so nothing can be matched")
        culprit = None
        if overflow:
            found.overflow = overflow
            culprit = next((layer for layer in layers if layer.tensor == overflow), start_layer(overflow, model))
            found.notes.append(
                f"{overflow} is the first tensor that overflows float16, whose largest value is 65,504. "
                "Keep this node and those that read it in float32, or scale its input down."
            )
        elif not found.passed:
            culprit = _find_culprit(model, reference, layers, outputs or model.outputs, found.notes)
        if culprit:
            found.culprit = Culprit(**dict(culprit), weights=_list_differing_weights(model, reference, culprit, layers))
        if culprit and any(layer.tensor == culprit.tensor for layer in layers):
            found.repro = write_reproducer(Path(self.reproducer_folder), model, reference, culprit, layers)
        return found


def _open_probe(answerer: Answerer, batch: SideBatch, renamed: dict[str, str], state: Values) -> Probe:
    from orchestrator.analysis.locate.onnx_probe import OnnxProbe  # Only a worker should pay for importing onnx.

    answerer.reset()
    return OnnxProbe(answerer.side, answerer.build_inputs(batch) | state, renamed)


class _WorstBatch:
    """It keeps the pairing whose outputs differ most, and what `state` fed each side for it."""

    pairing: Pairing
    states: list[Values]

    def __init__(self, run: CaseRun) -> None:
        self._run, self._error = run, -1.0

    def update(self, pairing: Pairing) -> None:
        spreads = (
            measure_spread(pairing.actual[name], expected, pairing.find_judged(name, self._run.plan))
            for name, expected in (pairing.expected or {}).items()
        )
        error = max((spread.relative for spread in spreads), default=0)
        if self._error < 0 or error > self._error:  # The first batch counts even if its error is NaN.
            self._error, self.pairing = error, pairing
            self.states = [copy_value(side.last_state) for side in self._run.sides]


def _cut_to_one_size(run: CaseRun, worst: Pairing) -> list[SideBatch]:
    """Return each side's batch. Tensors match only with as many rows, so a size that one has fixed holds for both."""
    batches = [worst.batch.for_model, run.intake.prepare_undivided(worst.batch)]
    if not (run.intake.regroups or batches[0].may_be_filled):
        return batches
    sizes = {side.feed.find_fixed_rows(batch.inputs) for side, batch in zip(run.sides, batches, strict=True)} - {None}
    if len(sizes) > 1:
        raise DataError("the two graphs have different fixed batch sizes, so their tensors can't be matched")
    rows, size = batches[0].rows, next(iter(sizes), None)
    if size is None or size == rows:
        return batches
    errors = np.zeros(rows)
    for name, expected in (worst.expected or {}).items():
        if has_rows(worst.actual[name], rows) and has_rows(expected, rows):
            errors += [measure_spread(worst.actual[name][i : i + 1], expected[i : i + 1]).relative for i in range(rows)]
    worst_first = np.argsort(-errors, kind="stable")
    return [batch.take_rows(np.resize(np.sort(worst_first[:size]), size)) for batch in batches]


def _list_differing_inputs(model: Probe, reference: Probe) -> list[str]:
    """List the inputs that differ by more than a narrower dtype explains."""
    shared = [name for name in model.inputs.keys() & reference.inputs.keys() if name not in model.side.last_state]
    return sorted(name for name in shared if measure_spread(model.inputs[name], reference.inputs[name]).relative > 0.01)


def _adopt_state(own: Values, theirs: Values) -> Values:
    """Take the reference's state where it fits, so that earlier batches' errors aren't blamed on its first reader."""
    return {
        name: theirs[name].astype(value.dtype) if name in theirs and theirs[name].shape == value.shape else value
        for name, value in own.items()
    }


def _find_culprit(
    model: Probe, reference: Probe, layers: list[Layer], outputs: list[str], notes: list[str]
) -> Layer | None:
    failing = set(outputs)
    exposed = {layer.tensor: layer.error for layer in layers if layer.tensor in failing}
    plain = model.run_whole(), reference.run_whole()
    errors = {name: measure_spread(plain[0][name], plain[1][name]).relative for name in exposed if name in plain[1]}
    # An error that later cancels out, as a rescaled weight's does, or that leads elsewhere, isn't the cause.
    negligible = min(_ROUNDING, max(exposed.values(), default=0) / 100)
    reaching = model.trace(outputs, {layer.tensor for layer in layers if layer.error <= negligible}).made
    worst = max([layer for layer in layers if layer.tensor in reaching] or layers, key=lambda layer: layer.own_error)
    if errors:
        output = max(errors, key=errors.__getitem__)
        unexplained = worst.own_error < _ROUNDING and errors[output] > 100 * max(worst.own_error, _ROUNDING)
        if exposed[output] < errors[output] / 10 or unexplained:
            notes.append(
                "The failure vanishes when every tensor is exposed, which turns fusions off: it comes from a fusion or "
                "another optimisation. The culprit was found by exposing one tensor at a time; it ends the fused part."
            )
            return find_first_bad_layer(model, reference, layers, output, errors[output])
    if not worst.own_error:
        notes.append(
            "The graphs agree on every tensor that they share: look at the hooks, the labels or the other outputs."
        )
        return None
    if worst.own_error < _ROUNDING:
        notes.append(
            "No node adds more than rounding. The check may be too tight: `orchestrator calibrate` measures that."
        )
    elif len(noisy := [each for each in layers if each.own_error > worst.own_error / 10]) >= _NOISY_LAYERS:
        typical = format_number(statistics.median(each.own_error for each in noisy), 2)
        notes.append(
            f"{len(noisy)} layers each add an error near {typical}, as in a quantised model: go by the ranking."
        )
    return worst


def _list_differing_weights(
    model: Probe, reference: Probe, culprit: Layer, layers: list[Layer]
) -> list[DifferingWeight]:
    differing = []
    for name in model.trace([culprit.tensor], {layer.tensor for layer in layers}).weights:
        ours, theirs = model.read_weight(name), reference.read_weight(name)
        if ours is None or theirs is None or (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            continue
        if (differs := np.asarray(ours != theirs)).any():
            first = [int(i) for i in np.unravel_index(differs.argmax(), differs.shape)]
            differing.append(DifferingWeight(name=name, differing=int(differs.sum()), of=ours.size, first=first))
    return differing
