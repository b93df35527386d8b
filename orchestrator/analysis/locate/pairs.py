"""A pair is a point of the model with the reference's point that should hold the same values."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from orchestrator.analysis.locate.probe import Probe
from orchestrator.analysis.locate.recording import Recording
from orchestrator.common.dtypes import Array

_MOSTLY = 0.8


class Layout(NamedTuple):
    """It turns the reference's tensor into the model's: by a reshape, a transposition and another reshape."""

    before: tuple[int, ...]
    axes: tuple[int, ...]
    after: tuple[int, ...]

    @property
    def turns(self) -> bool:
        return self.axes != tuple(sorted(self.axes))

    def transpose(self, theirs: Array) -> Array:
        return theirs.reshape(self.before).transpose(self.axes)

    def apply(self, theirs: Array) -> Array:
        return self.transpose(theirs).reshape(self.after)


class Partner(NamedTuple):
    name: str
    layout: Layout | None = None
    is_a_guess: bool = False  # Only their values being close says that the two go together.
    copies: tuple[str, ...] = ()  # The reference has the same values in these points too.


Pairs = dict[str, Partner]


class PartnersValues(Mapping[str, Array]):
    """It gives the reference's tensors as the model's nodes take them: by its names, in its layouts and dtypes."""

    def __init__(self, pairs: Pairs, own: Recording, theirs: Recording) -> None:
        self._pairs, self._own, self._theirs = pairs, own, theirs

    def read_exact(self, name: str) -> Array:
        partner = self._pairs[name]
        return partner.layout.apply(self._theirs[partner.name]) if partner.layout else self._theirs[partner.name]

    def __getitem__(self, name: str) -> Array:
        return self.read_exact(name).astype(self._own.entries[name].dtype, order="C", copy=False)

    def __contains__(self, name: object) -> bool:
        return name in self._pairs

    def __iter__(self) -> Iterator[str]:
        return iter(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)


def pair_by_name(model: Probe, reference: Probe, outputs: Pairs) -> Pairs:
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
