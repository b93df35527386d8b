"""In an encoder-decoder, `locate` first finds the part at fault, and then looks into that alone."""

from pathlib import Path

from orchestrator.analysis.graphs.harm import HarmSample
from orchestrator.analysis.locate.partners.pairs import Partner
from orchestrator.analysis.locate.search import Subject, examine, find_probe, list_caveats
from orchestrator.analysis.swaps import Swap, swap_parts
from orchestrator.analysis.worst_batches import WorstBatch
from orchestrator.common.part_names import WITH_PAST
from orchestrator.execution.case_run import CaseRun
from orchestrator.records.analyses import Culprit, Layer, Located, SwappedPart

_MORE_THAN_ROUNDING = 1e-7  # This is a mean KL.
_ONLY_CACHED = (
    "Each side's graph gives the same with one cache, and the reference runs with none: the fault lies in the cache "
    "that the first step gives out, or in how the later ones read it. Make the source the reference to find the node."
)


def look_into_parts(run: CaseRun, worst: WorstBatch, found: Located, reproducer: Path) -> None:
    swaps = swap_parts(run, worst.pairing)
    found.parts = [SwappedPart(part=each.part, stage=each.stage, mean_kl=each.mean_kl) for each in swaps]
    swap = max(swaps, key=lambda each: each.mean_kl)
    found.part, is_at_fault = swap.part, not found.passed and swap.mean_kl > _MORE_THAN_ROUNDING
    if subject := _open_subject(swap):
        found.notes += list_caveats(run, subject.model, subject.reference)
        outcome = examine(subject, found, reproducer)
    else:
        outcome = ["Only ONNX graphs and PyTorch modules can be looked into, so no node is named."]
    if is_at_fault and not found.culprit:
        found.culprit = _blame_whole(swap)
        is_only_cached = subject and swap.stage == WITH_PAST and not swap.sides[1].plan.kv_cache
        outcome = [_ONLY_CACHED] if is_only_cached else [] if subject else outcome
    found.notes += outcome
    if found.culprit:
        found.culprit.part = swap.part


def _open_subject(swap: Swap) -> Subject | None:
    kinds = [kind for side in swap.sides if (kind := find_probe(side))]
    if len(kinds) < 2:
        return None
    model, reference = (kind(side, fed) for kind, side, fed in zip(kinds, swap.sides, swap.calls[0], strict=True))
    own, theirs = swap.outputs
    names = [(own[0], theirs[0]), *((name, name) for name in own[1:])]
    outputs = {
        model.outputs[one]: Partner(reference.outputs[other])
        for one, other in names
        if one in model.outputs and other in reference.outputs
    }
    return Subject(
        model, reference, outputs, list(outputs), swap.real, lambda: HarmSample(reference.inputs, theirs[:1])
    )


def _blame_whole(swap: Swap) -> Culprit:
    error, output = swap.spread.relative, swap.outputs[0][0]
    errors = {"error": error, "own_error": error, "max_abs_error": swap.spread.max_abs_error}
    layer = Layer(node=swap.part, op_type="graph", tensor=output, module=None, depth=0, **errors)
    return Culprit(**dict(layer), certain=False, between=(next(iter(swap.calls[0][0])), output))
