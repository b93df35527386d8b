"""A layout says where a tensor's elements lie in memory."""

from typing import Literal, NamedTuple, Union, get_args

LayoutName = Literal["c", "fortran", "strided", "reversed", "offset"]
LAYOUTS: tuple[LayoutName, ...] = get_args(LayoutName)


class Strides(NamedTuple):
    """This is a layout for one shape. It counts in elements, so it holds for any dtype."""

    shape: tuple[int, ...]
    steps: tuple[int, ...]
    skew: int = 0  # The lowest element lies so far past an aligned address.

    def measure_reach(self) -> tuple[int, int]:
        """Return how far the first element lies past the lowest, and the places from the lowest to the highest."""
        first, span = 0, 1
        for size, step in zip(self.shape, self.steps):
            span += abs(step) * (size - 1)
            first -= step * (size - 1) if step < 0 else 0
        return (0, 0) if 0 in self.shape else (first, span)

    @property
    def needs(self) -> LayoutName:
        """Return the layout that a runtime must take in order to take these strides."""
        return "reversed" if min(self.steps, default=0) < 0 else "strided"


Layout = Union[LayoutName, Strides]


def plan_strides(layout: LayoutName, shape: tuple[int, ...]) -> Strides:
    steps, step = [], {"strided": 2, "reversed": -1}.get(layout, 1)
    inner_first = 1 if layout == "fortran" else -1
    for size in shape[::inner_first]:
        steps.append(step)
        step *= size or 1
    return Strides(shape, tuple(steps[::inner_first]), int(layout == "offset"))
