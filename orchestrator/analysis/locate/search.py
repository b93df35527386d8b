"""Find the layer at which a case's model parts from its reference."""

import contextlib
from collections.abc import Collection
from pathlib import Path

from orchestrator.analysis.graphs.anchors import UnrelatedGraphsError
from orchestrator.analysis.graphs.harm import HarmSample
from orchestrator.analysis.locate.batch_choice import build_inputs
from orchestrator.analysis.locate.blaming.blame import blame
from orchestrator.analysis.locate.blaming.departures import drop_bad_guesses
from orchestrator.analysis.locate.blaming.quantised import Harms
from orchestrator.analysis.locate.comparison import Comparison
from orchestrator.analysis.locate.partners.distance import Ruler
from orchestrator.analysis.locate.partners.pairing import pair_outputs, record_and_pair
from orchestrator.analysis.locate.probes.onnx_probe import OnnxProbe
from orchestrator.analysis.locate.probes.probe import Probe
from orchestrator.analysis.locate.probes.torch_probe import TorchProbe
from orchestrator.analysis.locate.reproducer import write_reproducer
from orchestrator.analysis.spread import measure_spread
from orchestrator.analysis.worst_batches import WorstBatch
from orchestrator.common.errors import DataError, UnavailableError
from orchestrator.common.wording import listing
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.sides.side import Side
from orchestrator.records.analyses import Located
from orchestrator.runtimes.torch.module_runtime import TorchModule

_TO_MEND = "`orchestrator mend` finds the fewest layers that must go back to float."


def choose_probe(side: Side) -> type[Probe]:
    if issubclass(side.loaded.kind, TorchModule):
        return TorchProbe
    if side.runtime.request.model.lower().endswith(".onnx"):
        return OnnxProbe
    side.job.enter("choosing a probe", "data")
    raise DataError(f"locate looks into ONNX graphs and PyTorch modules, and the {side.role} is neither")


def look_into(run: CaseRun, worst: WorstBatch, failing: Collection[str], found: Located, reproducer: Path) -> None:
    """Fill in the record. `failing` are the outputs whose checks fail."""
    inputs, real_tokens = build_inputs(run, worst)
    model, reference = (choose_probe(side)(side, each) for side, each in zip(run.sides, inputs, strict=True))
    found.notes += _list_caveats(run, model, reference)
    outputs = pair_outputs(model, reference, worst.pairing)
    own_names = {name for each in failing for name in worst.pairing.get_names(each)}
    suspect = [point for name, point in model.outputs.items() if name in own_names]
    suspect = suspect or list(outputs or model.outputs.values())
    is_quantised = model.is_quantised and not reference.is_quantised
    harms = _measure_harms(run, worst, failing, model, reference) if is_quantised else None
    ruler = Ruler(real_tokens)
    recorded = record_and_pair(model, reference, outputs, harms.pairs if harms else {}, ruler)
    drop_bad_guesses(comparison := Comparison(model, reference, recorded, ruler))
    if not comparison.pairs:
        raise DataError("no tensor of the model has a partner in the reference, by name or by value")
    found.layers = comparison.list_layers()
    if not (harms or (is_quantised and found.passed)):
        blame(comparison, suspect, found)
    if model.computes_in_float16 and not (harms or found.culprit or found.passed or reference.computes_in_float16):
        harms = _measure_harms(run, worst, failing, model, reference)
    if harms:
        harms.add_to(found.layers, comparison.pairs)
    if harms and not found.passed:
        found.culprit = harms.blame(found.rank_layers()[0])
        found.notes.append(f"Every layer in low precision adds an error, so go by the ranking. {_TO_MEND}")
    elif is_quantised and not harms:
        found.notes.append("Every quantised layer adds an error. Its ONNX source as the reference ranks them by harm.")
    found.notes += _explain_outcome(found, comparison, suspect)
    if found.culprit and found.culprit.tensor in comparison.pairs and not found.passed:
        found.repro = write_reproducer(reproducer, comparison, found.culprit)


def _measure_harms(
    run: CaseRun, worst: WorstBatch, failing: Collection[str], model: Probe, reference: Probe
) -> Harms | None:
    """Return None if they can't be measured, or don't explain the outputs' error."""
    if isinstance(model, OnnxProbe) and isinstance(reference, OnnxProbe):
        with contextlib.suppress(UnrelatedGraphsError, UnavailableError):
            sample = HarmSample(run, worst, failing)
            harms = Harms(model, reference, sample)
            return harms if harms.total > (worst.error / 10 if sample.judges_as_the_case else 0) else None
    return None


def _list_caveats(run: CaseRun, model: Probe, reference: Probe) -> list[str]:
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
    if run.model and run.model.has_later_steps:
        notes.append("Both sides were run on the prompts alone, so a fault in a later step isn't seen here.")
    return notes


def _explain_outcome(found: Located, comparison: Comparison, outputs: Collection[str]) -> list[str]:
    if found.culprit:
        return ["They don't see this difference, which is more than rounding."] * found.passed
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
