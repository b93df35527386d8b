"""Find the layer at which a case's model parts from its reference."""

import contextlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from orchestrator.analysis.graphs.anchors import UnrelatedGraphsError
from orchestrator.analysis.graphs.harm import BatchSample, HarmSample
from orchestrator.analysis.locate.batch_choice import build_inputs
from orchestrator.analysis.locate.blaming.blame import blame
from orchestrator.analysis.locate.blaming.departures import drop_bad_guesses
from orchestrator.analysis.locate.blaming.quantised import Harms
from orchestrator.analysis.locate.comparison import Comparison
from orchestrator.analysis.locate.partners.distance import Ruler
from orchestrator.analysis.locate.partners.pairing import pair_outputs, record_and_pair
from orchestrator.analysis.locate.partners.pairs import Pairs
from orchestrator.analysis.locate.probes.onnx_probe import OnnxProbe
from orchestrator.analysis.locate.probes.probe import Probe
from orchestrator.analysis.locate.probes.torch_probe import TorchProbe
from orchestrator.analysis.locate.reproducer import write_reproducer
from orchestrator.analysis.spread import measure_spread
from orchestrator.analysis.worst_batches import WorstBatch
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError, UnavailableError
from orchestrator.common.wording import listing
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.sides.side import Side
from orchestrator.records.analyses import Located
from orchestrator.runtimes.torch.module_runtime import TorchModule

_TO_MEND = "`orchestrator mend` finds the fewest layers that must go back to float."


class Subject(NamedTuple):
    """This is one call of two models, in which a fault is sought."""

    model: Probe
    reference: Probe
    outputs: Pairs
    suspect: list[str]  # These of the model's points fail.
    real_tokens: Array | None  # It is false at padding that nobody judges.
    take_sample: Callable[[], HarmSample]


def find_probe(side: Side) -> type[Probe] | None:
    if issubclass(side.loaded.kind, TorchModule):
        return TorchProbe
    return OnnxProbe if side.runtime.request.model.lower().endswith(".onnx") else None


def choose_probe(side: Side) -> type[Probe]:
    if (kind := find_probe(side)) is None:
        side.job.enter("choosing a probe", "data")
        raise DataError(f"locate looks into ONNX graphs and PyTorch modules, and the {side.role} is neither")
    return kind


def look_into(run: CaseRun, worst: WorstBatch, failing: Collection[str], found: Located, reproducer: Path) -> None:
    """Fill in the record. `failing` are the outputs whose checks fail."""
    inputs, real_tokens = build_inputs(run, worst)
    model, reference = (choose_probe(side)(side, each) for side, each in zip(run.sides, inputs, strict=True))
    found.notes += list_caveats(run, model, reference)
    if run.model and run.model.has_later_steps:
        found.notes.append(
            "Both sides made only a batch's first call, such as on its prompts, so a later fault isn't seen."
        )
    outputs = pair_outputs(model, reference, worst.pairing)
    own_names = {name for each in failing for name in worst.pairing.get_names(each)}
    suspect = [point for name, point in model.outputs.items() if name in own_names]
    suspect = suspect or list(outputs or model.outputs.values())
    subject = Subject(model, reference, outputs, suspect, real_tokens, lambda: BatchSample(run, worst, failing))
    found.notes += examine(subject, found, reproducer)


def examine(subject: Subject, found: Located, reproducer: Path) -> list[str]:
    """Fill in the layers and the culprit. Return what there is to say of the outcome."""
    model, reference, outputs, suspect, real_tokens, _ = subject
    is_quantised = model.is_quantised and not reference.is_quantised
    harms = _measure_harms(subject) if is_quantised else None
    ruler = Ruler(real_tokens)
    recorded = record_and_pair(model, reference, outputs, harms.pairs if harms else {}, ruler)
    drop_bad_guesses(comparison := Comparison(model, reference, recorded, ruler))
    if not comparison.pairs:
        raise DataError("no tensor of the model has a partner in the reference, by name or by value")
    found.layers = comparison.list_layers()
    if not (harms or (is_quantised and found.passed)):
        blame(comparison, suspect, found)
    if model.computes_in_float16 and not (harms or found.culprit or found.passed or reference.computes_in_float16):
        harms = _measure_harms(subject)
    if harms:
        harms.add_to(found.layers, comparison.pairs)
    if harms and not found.passed:
        found.culprit = harms.blame(found.rank_layers()[0])
        found.notes.append(f"Every layer in low precision adds an error, so go by the ranking. {_TO_MEND}")
    elif is_quantised and not harms:
        found.notes.append("Every quantised layer adds an error. Its ONNX source as the reference ranks them by harm.")
    if found.culprit and found.culprit.tensor in comparison.pairs and not found.passed:
        found.repro = write_reproducer(reproducer, comparison, found.culprit)
    return _explain_outcome(found, comparison, suspect)


def _measure_harms(subject: Subject) -> Harms | None:
    """Return None if they can't be measured, or don't explain the outputs' error."""
    if isinstance(subject.model, OnnxProbe) and isinstance(subject.reference, OnnxProbe):
        with contextlib.suppress(UnrelatedGraphsError, UnavailableError):
            sample = subject.take_sample()
            harms = Harms(subject.model, subject.reference, sample)
            return harms if harms.total > sample.least_harm else None
    return None


def list_caveats(run: CaseRun, model: Probe, reference: Probe) -> list[str]:
    notes, shared = [], sorted(model.inputs.keys() & reference.inputs.keys() - model.side.last_state.keys())
    # A narrower dtype explains less than this.
    if differing := [x for x in shared if measure_spread(model.inputs[x], reference.inputs[x]).relative > 0.01]:
        notes.append(
            f"The sides get different values for {listing(differing)}, and the nodes that read those are blamed "
            "for it: look at `feed` and `preprocess` first."
        )
    if run.intake.regroups:
        notes.append("Both sides were run on one batch, so what `reference.batch` changes isn't seen here.")
    if any(side.carries_state and side.runtime.keeps_state for side in run.sides):
        notes.append("Both sides started afresh, so a fault in what they keep between batches isn't seen here.")
    return notes


def _explain_outcome(found: Located, comparison: Comparison, outputs: Collection[str]) -> list[str]:
    if found.culprit:
        return ["The case's checks miss this difference, which is more than rounding."] * found.passed
    if found.passed:
        return [] if comparison.model.is_quantised else ["No layer adds more than rounding."]
    if unpaired := [name for name in outputs if name not in comparison.pairs]:
        return [
            f"The sides agree wherever they can be compared. {listing(unpaired)} can't be: look at the last layers."
        ]
    if not any(layer.own_error for layer in found.layers):
        return ["The sides agree on every tensor that they share: look at the hooks, the labels or the other outputs."]
    return [
        "No node adds more than rounding. The check may be too tight, which `orchestrator calibrate` measures, "
        "or the cause may lie in the hooks or the labels."
    ]
