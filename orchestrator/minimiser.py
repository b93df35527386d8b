"""Find a small set of items, or the first item, for which a costly test holds."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
_MOST_MISSES = 6
_FEW = 10  # Of so few items, each is tried, however unlikely.


def find_first(items: Sequence[Item], holds: Callable[[Item], bool]) -> int:
    """Search by halves for the first place where the test holds. It is taken to hold past the last item."""
    return bisect.bisect_left(items, True, key=holds)


def narrow_down(
    good: Item, bad: Item, list_between: Callable[[list[Item], Item], list[Item]], is_bad: Callable[[Item], bool | None]
) -> tuple[list[Item], Item]:
    """Search by halves where the test may have no answer. Return the good items, and the first one known to be bad.

    `list_between` gives the items that are still open. Those with no answer tend to lie together, so the next is taken
    from the middle of the longest stretch that has none.
    """
    goods, unanswered = [good], list[Item]()
    while True:
        grouped = itertools.groupby(list_between(goods, bad), unanswered.__contains__)
        stretch = max((list(items) for is_passed_over, items in grouped if not is_passed_over), key=len, default=[])
        if not stretch:
            return goods, bad
        if answer := is_bad(item := stretch[len(stretch) // 2]):
            bad = item
        else:
            (unanswered if answer is None else goods).append(item)


def find_shortest_prefix(items: Sequence[Item], holds: Callable[[Sequence[Item]], bool]) -> list[Item]:
    """The test is taken to hold for all items together, and is never run on them. Short prefixes come first."""
    fails, length = 0, 1
    while length < len(items) and not holds(items[:length]):
        fails, length = length, 4 * length
    shorter = range(fails + 1, min(length, len(items)))
    return list(items[: shorter.start + find_first(shorter, lambda each: holds(items[:each]))])


def prune(
    items: Sequence[Item], holds: Callable[[Sequence[Item]], bool], may_go: Callable[[Sequence[Item]], bool]
) -> list[Item]:
    """Drop items, the first ones first, for as long as the test holds without them.

    `may_go` is a cheap guess of whether it would hold without all of some items. Those that it allows go in groups.
    """
    dropped: list[Item] = []
    pending, most, misses = list(items), len(items), 0

    def try_without(group: list[Item]) -> bool:
        if has_held := holds([item for item in items if item not in dropped and item not in group]):
            dropped.extend(group)
        return has_held

    while misses < _MOST_MISSES:
        group: list[Item] = []
        for item in pending:
            if len(group) < most and may_go([*dropped, *group, item]):
                group.append(item)
        if not group:
            break
        has_held = try_without(group)
        if has_held or len(group) == 1:
            pending = [item for item in pending if item not in group]
        most, misses = (2 * most, misses) if has_held else (max(len(group) // 2, 1), misses + 1)
    for item in pending if len(items) - len(dropped) <= _FEW else ():
        try_without([item])
    return [item for item in items if item not in dropped]
