"""Choose the culprit among the measured layers, and say how sure that is."""

from collections.abc import Collection

from orchestrator.analysis.locate.blaming.departures import find_departures
from orchestrator.analysis.locate.blaming.fusions import find_bad_fusion
from orchestrator.analysis.locate.blaming.narrowing import narrow
from orchestrator.analysis.locate.blaming.overflow import find_first_overflow
from orchestrator.analysis.locate.blaming.stretch import Stretch
from orchestrator.analysis.locate.blaming.weights import list_differing_weights
from orchestrator.analysis.locate.comparison import Comparison
from orchestrator.records.analyses import Culprit, Located

_SLIGHT = 0.01
_CANCELLED = 1e-5  # An error that falls below this, and far below what it was, has been undone.


def blame(comparison: Comparison, outputs: Collection[str], found: Located) -> None:
    """Set the culprit, if there is one. `outputs` are the model's points that fail, or else all of its outputs."""
    if not found.passed and (overflow := find_first_overflow(comparison)):
        layer = next((each for each in found.layers if each.tensor == overflow), comparison.describe(overflow))
        found.overflow, found.culprit = overflow, Culprit(**dict(layer))
        found.notes.append(
            f"{overflow} is the first tensor that overflows float16, whose largest value is 65,504. "
            "Keep this node and those that read it in float32, as `orchestrator mend` does, or scale its input down."
        )
        return
    departure = _choose_departure(comparison, outputs, has_failed=not found.passed)
    paired = [name for name in outputs if name in comparison.pairs]
    if not found.passed and (fused := find_bad_fusion(comparison, paired, has_departure=departure is not None)):
        found.culprit = Culprit(**dict(fused))
        found.notes.append(
            "The failure vanishes when every tensor is exposed, which turns fusions off: it comes from a fusion or "
            "another optimisation. The culprit was found by exposing one tensor at a time; it ends the fused part."
        )
    elif departure:
        found.culprit = _name_departure(comparison, departure)
        found.layers = comparison.list_layers()


def _choose_departure(comparison: Comparison, outputs: Collection[str], *, has_failed: bool) -> str | None:
    """An error that later cancels out, as a rescaled weight's does, or that leads elsewhere, isn't the cause."""
    failure = max((comparison.errors.get(name, 0) for name in outputs), default=0)
    most = min(_CANCELLED, failure / 100) if has_failed and failure > comparison.rounding else _CANCELLED

    def reaches(name: str) -> bool:
        negligible = min(most, comparison.own_errors[name].relative / 100)
        undone = {each for each, error in comparison.errors.items() if error <= negligible}
        return name in comparison.model.trace(set(outputs) - undone, undone).made

    sizes = {name: comparison.own_errors[name].relative for name in find_departures(comparison) if reaches(name)}
    if not (sizes and any(partner.is_a_guess for partner in comparison.pairs.values())):
        return max(sizes, key=sizes.__getitem__, default=None)
    # After a fault, pairs by value are less sure. So the first departure counts, unless it is slight beside the others.
    return next(name for name, size in sizes.items() if size >= _SLIGHT * min(max(sizes.values()), 1))


def _name_departure(comparison: Comparison, end: str) -> Culprit:
    name, partner = narrow(comparison, Stretch(comparison, end)) or (end, comparison.pairs[end])
    before = comparison.pairs[name] if name in comparison.pairs and comparison.agrees(name) else None
    comparison.set_pairs(comparison.pairs | {name: partner})
    stretch, layer = Stretch(comparison, name, before), comparison.describe(name, list(comparison.pairs).index(name))
    layer.module = stretch.module
    if before and stretch.theirs.is_one_node:
        point = comparison.reference.points[stretch.theirs.suspects[0]]
        return Culprit(**dict(layer), lacks=f"{point.node} ({point.op_type})")
    if before or not stretch.is_certain:
        return Culprit(**dict(layer), certain=False, between=(name, end) if before else stretch.ends)
    points, weights = comparison.model.points, list_differing_weights(stretch)
    holders = [each for each in stretch.own.suspects if weights and weights[0].name in points[each].weights]
    point = points[(holders or stretch.own.computing or stretch.own.suspects)[-1]]
    layer.node, layer.op_type = point.node, point.op_type
    return Culprit(**dict(layer), weights=weights)
