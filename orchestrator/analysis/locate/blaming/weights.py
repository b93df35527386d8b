"""Tell which of a culprit's weights differ. They are paired by their places and their values, and never by name."""

from collections.abc import Iterator

import numpy as np

from orchestrator.analysis.locate.blaming.stretch import Nodes, Stretch
from orchestrator.common.dtypes import Array
from orchestrator.records.analyses import DifferingWeight


def list_differing_weights(stretch: Stretch) -> list[DifferingWeight]:
    """Where the two sides' nodes aren't the same, a weight may have been folded, so only a near copy counts."""
    own, theirs, differing = _list_weights(stretch.own), _list_weights(stretch.theirs), []
    operators = [[each.probe.points[name].op_type for name in each.suspects] for each in (stretch.own, stretch.theirs)]
    are_aligned = operators[0] == operators[1] and len(own) == len(theirs)
    for place, name in enumerate(own):
        ours = stretch.own.probe.read_weight(name)
        others = map(stretch.theirs.probe.read_weight, theirs[place : place + 1] if are_aligned else theirs)
        gaps = [np.asarray(ours != x) for other in others for x in _list_forms(other, ours, may_turn=not are_aligned)]
        differs = min(gaps, key=np.count_nonzero, default=np.array(False))
        if differs.any() and (are_aligned or differs.mean() < 0.5):
            first = [int(i) for i in np.unravel_index(differs.argmax(), differs.shape)]
            differing.append(DifferingWeight(name=name, differing=int(differs.sum()), of=ours.size, first=first))
    return differing


def _list_weights(nodes: Nodes) -> list[str]:
    return list(dict.fromkeys(weight for name in nodes.suspects for weight in nodes.probe.points[name].weights))


def _list_forms(theirs: Array, ours: Array, *, may_turn: bool) -> Iterator[Array]:
    """A linear layer's weight is stored transposed for a MatMul."""
    forms = [theirs, theirs.T] if may_turn and theirs.ndim == 2 else [theirs]
    return (form for form in forms if (form.shape, form.dtype) == (ours.shape, ours.dtype))
