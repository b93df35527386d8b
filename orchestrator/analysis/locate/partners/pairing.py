"""Record both sides' tensors, and pair them: by name where names can be trusted, and the rest by value."""

from typing import NamedTuple

from orchestrator.analysis.locate.partners.by_value import Matcher, choose_layout, pair_by_value
from orchestrator.analysis.locate.partners.distance import Ruler
from orchestrator.analysis.locate.partners.pairs import Pairs, Partner
from orchestrator.analysis.locate.probes.probe import Probe
from orchestrator.analysis.locate.probes.recording import Recording
from orchestrator.common import dtypes
from orchestrator.execution.outputs.pairing import Pairing

_MOSTLY = 0.8


class Recorded(NamedTuple):
    own: Recording
    theirs: Recording
    pairs: Pairs


def pair_outputs(model: Probe, reference: Probe, pairing: Pairing) -> Pairs:
    """Pair the outputs as the case does. Lone ones go together, whatever their names."""
    if len(model.outputs) == len(reference.outputs) == 1:
        names = [(*model.outputs, *reference.outputs)]
    else:
        aliases = [each for pair in pairing.aliases.items() for each in (pair, pair[::-1])]
        aliases = [(own, other) for own, other in aliases if own in model.outputs and other in reference.outputs]
        taken = {name for pair in aliases for name in pair}
        names = [*((name, name) for name in model.outputs if name in reference.outputs and name not in taken), *aliases]
    return {model.outputs[own]: Partner(reference.outputs[other]) for own, other in names}


def record_and_pair(model: Probe, reference: Probe, outputs: Pairs, known: Pairs, ruler: Ruler) -> Recorded:
    """`known` pairs come before those by name."""
    named, own, theirs = _pair_by_name(model, reference, outputs) | known, Recording(), Recording()
    # A quantiser's own tensors have no partners, and to expose them would change how its nodes are run.
    if named and model.is_quantised != reference.is_quantised:
        model.record(named | outputs, own)
        reference.record({partner.name for partner in (named | outputs).values()}, theirs)
    else:
        model.record(model.points, own)
        reference.record(reference.points, theirs)
    pairs = {}
    for name, partner in (named | outputs).items():
        if name not in own or partner.name not in theirs:
            continue
        ours, other = own.entries[name], theirs.entries[partner.name]
        # Two exports may give one name to unrelated tensors. Another shape from the same operator is a fault.
        fits = ours.shape == other.shape or model.points[name].op_type == reference.points[partner.name].op_type
        if name in outputs or (fits and dtypes.kind_of(ours.dtype) == dtypes.kind_of(other.dtype)):
            pairs[name] = partner
        hooks_differ = model.side.plan.postprocess != reference.side.plan.postprocess
        if name in outputs and hooks_differ and ours.size == other.size > 0:
            pairs[name] = partner._replace(layout=choose_layout(own[name], theirs[partner.name]))
    if any(name not in pairs for name in own):
        taken = {partner.name for name, partner in pairs.items() if name not in outputs}
        matcher = Matcher(reference, theirs, [name for name in theirs if name not in taken], ruler)
        pairs = pair_by_value(model, own, [x for x in own if x in outputs or x not in pairs], matcher) | pairs
    return Recorded(own, theirs, pairs)


def _pair_by_name(model: Probe, reference: Probe, outputs: Pairs) -> Pairs:
    """Return no pairs if the names agree only by chance, as those do that two exporters have numbered."""
    taken = {*outputs, *(partner.name for partner in outputs.values())}
    shared = {name for name in model.points if name in reference.points and name not in taken}
    if model.knows_modules or reference.knows_modules or not shared:
        return {}
    pairs = {name: Partner(name) for name in model.points if name in shared}
    if model.is_quantised != reference.is_quantised:
        return pairs
    own, theirs = model.find_nearest_readers(shared), reference.find_nearest_readers(shared)
    agreeing = [
        x for x in shared if set(own[x]) == set(theirs[x]) and model.points[x].op_type == reference.points[x].op_type
    ]
    is_one_graph = len(shared) + len(outputs) >= _MOSTLY * min(len(model.points), len(reference.points))
    return pairs if is_one_graph and len(agreeing) + len(outputs) >= _MOSTLY * (len(shared) + len(outputs)) else {}
