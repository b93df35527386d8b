"""A layout says where a tensor's elements lie in memory."""

import functools
import math
from typing import Literal, NamedTuple, Union, get_args

LayoutName = Literal["c", "fortran", "strided", "reversed", "offset"]
LAYOUTS: tuple[LayoutName, ...] = get_args(LayoutName)


class Strides(NamedTuple):
    """This is a layout for one shape. It counts in elements, so it holds for any dtype."""

    shape: tuple[int, ...]
    steps: tuple[int, ...]
    skew: int = 0  # The lowest element lies so far past an aligned address.

    @property
    def first(self) -> int:
        """Return how far the first element lies past the lowest."""
        return sum(-step * (size - 1) for size, step in zip(self.shape, self.steps) if step < 0 < size)

    @property
    def span(self) -> int:
        """Count the places from the lowest element to the highest."""
        if 0 in self.shape:
            return 0
        return 1 + sum(abs(step) * (size - 1) for size, step in zip(self.shape, self.steps))

    @property
    def needs(self) -> LayoutName:
        """Return the layout that a runtime must take in order to take these strides."""
        return "reversed" if min(self.steps, default=0) < 0 else "strided"


Layout = Union[LayoutName, Strides]


@functools.lru_cache(maxsize=4096)
def plan_strides(layout: LayoutName, shape: tuple[int, ...]) -> Strides:
    sizes = [max(size, 1) for size in shape]
    if layout == "fortran":
        return Strides(shape, tuple(math.prod(sizes[:axis]) for axis in range(len(shape))))
    unit = {"strided": 2, "reversed": -1}.get(layout, 1)
    steps = tuple(unit * math.prod(sizes[axis + 1 :]) for axis in range(len(shape)))
    return Strides(shape, steps, skew=int(layout == "offset"))
