"""Guess which tensor is which, for advice and for `init`. No run ever acts on a guess."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from typing import Any, Literal, NamedTuple

from orchestrator.common import dtypes
from orchestrator.tensors.plain.signature import Shape, TensorInfo, shapes_agree

Clue = Literal["name", "a like name", "shape", "order"]
_USUAL_ORDERS = ((0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (0, 2, 3, 4, 1), (0, 4, 1, 2, 3))
_MOST_AXES_PERMUTED = 5


class Match(NamedTuple):
    source: str
    clue: Clue
    transpose: list[int] | None = None
    dtype: str | None = None

    def as_feed(self) -> str | dict[str, Any]:
        changes = {key: value for key, value in (("transpose", self.transpose), ("dtype", self.dtype)) if value}
        return {"from": self.source, **changes} if changes else self.source


class _Namesakes:
    """This index finds, among thousands of tensors, the few whose names are alike."""

    def __init__(self, infos: Sequence[TensorInfo]) -> None:
        self._by_name: dict[str, list[TensorInfo]] = defaultdict(list)
        for info in infos:
            for name in (info.name, *info.aliases):
                self._by_name[_simplify_name(name)].append(info)

    def find(self, info: TensorInfo, among: Container[TensorInfo]) -> set[TensorInfo]:
        names = map(_simplify_name, (info.name, *info.aliases))
        return {each for name in names for each in self._by_name[name] if each in among}


def match_tensors(takers: Sequence[TensorInfo], given: Sequence[TensorInfo]) -> dict[str, Match]:
    """Find one of `given` for each taker that has a match. Surer clues go first."""
    found: dict[str, Match] = {}
    free = dict.fromkeys(_sort_by_number(given))
    given_by_name, takers_by_name = _Namesakes(given), _Namesakes(takers)

    def pair_up(clue: Clue, fits: Callable[[TensorInfo, TensorInfo], bool]) -> None:
        waiting = dict.fromkeys(taker for taker in _sort_by_number(takers) if taker.name not in found)
        goes_by_name = clue in ("name", "a like name")
        for taker in waiting:
            offered = given_by_name.find(taker, among=free) if goes_by_name else free
            candidates = list(itertools.islice((each for each in offered if fits(taker, each)), 2))
            if not candidates:
                continue
            source = candidates[0]
            rivals = takers_by_name.find(source, among=waiting) if goes_by_name else waiting
            if clue == "order" or not (candidates[1:] or any(fits(x, source) for x in rivals if x is not taker)):
                del free[source]
                changes = _find_transposition(taker, source), _find_conversion(taker, source)
                found[taker.name] = Match(source.name, clue, *changes)

    pair_up("name", lambda taker, each: each.name in (taker.name, *taker.aliases))
    pair_up("a like name", lambda taker, each: _simplify_name(taker.name) == _simplify_name(each.name))
    pair_up("shape", lambda taker, each: None not in (taker.shape, each.shape) and _is_alike(taker, each))
    pair_up("order", _is_alike)
    pair_up("shape", lambda taker, each: _is_same_kind(taker, each) and _find_transposition(taker, each) is not None)
    pair_up("order", lambda taker, each: _is_same_kind(taker, each) and _find_transposition(taker, each) is not None)
    pair_up("order", lambda taker, each: shapes_agree(taker.shape, each.shape))
    return {taker.name: found[taker.name] for taker in takers if taker.name in found}


def _sort_by_number(infos: Sequence[TensorInfo]) -> list[TensorInfo]:
    """Restore the order that converters shuffle, but leave in names such as args_1 and args_0."""
    if len({re.sub(r"\d+", "", info.name) for info in infos}) != 1:
        return list(infos)
    return sorted(infos, key=lambda info: [int(digits) for digits in re.findall(r"\d+", info.name)])


def _simplify_name(name: str) -> str:
    return re.sub(r"^serving_default_|:0$|[\W_]", "", name.lower())


def _is_same_kind(taker: TensorInfo, given: TensorInfo) -> bool:
    return taker.dtype is None or given.dtype is None or dtypes.kind_of(taker.dtype) == dtypes.kind_of(given.dtype)


def _is_alike(taker: TensorInfo, given: TensorInfo) -> bool:
    return _is_same_kind(taker, given) and shapes_agree(taker.shape, given.shape)


def _find_conversion(taker: TensorInfo, given: TensorInfo) -> str | None:
    if taker.dtype is None or given.dtype is None or taker.takes_dtype(given.dtype):
        return None
    return None if dtypes.TEXT in (taker.dtype, given.dtype) else dtypes.name_of(taker.dtype)


def _find_transposition(taker: TensorInfo, given: TensorInfo) -> list[int] | None:
    wanted, shape = taker.shape, given.shape
    if wanted is None or shape is None or len(wanted) != len(shape) or len(shape) > _MOST_AXES_PERMUTED:
        return None
    if shapes_agree(wanted, shape) and (_count_shared_sizes(wanted, shape) or len(shape) < 4):
        return None
    orders = sorted(itertools.permutations(range(len(shape))), key=lambda order: order not in _USUAL_ORDERS)
    for order in orders:
        moved = tuple(shape[axis] for axis in order)
        is_batch_size = order[0] != 0 and shapes_agree(wanted[1:], shape[1:])
        if shapes_agree(wanted, moved) and _count_shared_sizes(wanted, moved) and not is_batch_size:
            return list(order)
    return None


def _count_shared_sizes(first: Shape, second: Shape) -> int:
    """Count the equal fixed sizes: [?, 3, ?, ?] and [?, ?, ?, 3] agree, and yet share nothing."""
    return sum(isinstance(size, int) and size == other for size, other in zip(first[1:], second[1:], strict=True))
