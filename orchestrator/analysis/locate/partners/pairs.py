"""A pair is a point of the model with the reference's point that should hold the same values."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from orchestrator.analysis.locate.probes.recording import Recording
from orchestrator.common.dtypes import Array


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

    @property
    def turns(self) -> bool:
        return bool(self.layout and self.layout.turns)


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
