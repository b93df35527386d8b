"""Finds what a sweep's failing trials have in common, and its passing ones don't."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from orchestrator.execution.sweeps.schedule import Space
from orchestrator.records.sweeps import Trial

_MOST_TRAITS, _WIDEST_TILE = 4, 256
_BY_CHANCE = 0.0005  # A trait is told only if so many failures would hardly share it by chance.
_ORDER_IN_WORDS = {(1,): "above", (-1,): "below", (0,): "equal to", (-1, 1): "other than"}


class _Trait(NamedTuple):
    subject: str  # Traits of one subject make one sentence.
    words: str
    holds: Callable[[Trial], bool]
    is_shown: bool = False  # Shrinking has shown that the smallest failure needs it.


def describe_shared(
    failing: list[Trial], shrunk: list[Trial], passing: list[Trial], space: Space, *, was_cut_short: bool
) -> list[str]:
    """`shrunk` holds the failures that shrinking met, the smallest last. They are no fair sample, as the others are.

    A sweep that `was_cut_short` by its first failure has only those to go by.
    """
    every = [*failing, *shrunk]
    traits = [trait for name, sizes in space.sizes.items() for trait in _list_size_traits(name, sizes, every)]
    traits += [trait for names in itertools.combinations(space.sizes, 2) for trait in _list_orders(*names, every)]
    traits += _list_choice_traits(space.layouts, lambda trial: trial.layouts, "in layout {}", every)
    traits += _list_choice_traits(space.values, lambda trial: trial.values, "with {} values", every)
    chosen = (
        [trait for trait in traits if trait.is_shown] if was_cut_short else _choose_telling(traits, failing, passing)
    )
    sentences: dict[str, list[str]] = {}
    for trait in sorted(chosen, key=traits.index):
        sentences.setdefault(trait.subject, []).append(trait.words)
    return [f"every failing {subject} {' and '.join(words)}" for subject, words in sentences.items()]


def _choose_telling(traits: list[_Trait], failing: list[Trial], passing: list[Trial]) -> list[_Trait]:
    """Take the trait that rules out most passes, and go on with the passes that have it."""
    chosen, failures = list[_Trait](), len(failing)
    while len(chosen) < _MOST_TRAITS:
        left = {trait: sum(map(trait.holds, passing)) for trait in traits if trait not in chosen}
        shares = {trait: (count + failures) / (len(passing) + failures) for trait, count in left.items()}
        if not (telling := [trait for trait, share in shares.items() if share**failures < _BY_CHANCE]):
            break
        chosen.append(min(telling, key=left.__getitem__))
        passing = list(filter(chosen[-1].holds, passing))
    return chosen


def _list_size_traits(name: str, sizes: Sequence[int], failing: list[Trial]) -> Iterator[_Trait]:
    def build(words: str, test: Callable[[int], bool], *, is_shown: bool = False) -> _Trait:
        return _Trait(f"`{name}` is", words, lambda trial: test(trial.sizes[name]), is_shown)

    def build_for_tile(tile: int) -> _Trait:
        return build("odd" if tile == 2 else f"no multiple of {tile:,}", lambda size: size % tile != 0)

    seen = {trial.sizes[name] for trial in failing}
    lowest, highest = min(seen), max(seen)
    if lowest == highest:
        yield build(f"{lowest:,}", lambda size: size == lowest)
        return
    is_least = failing[-1].sizes[name] == lowest > sizes[0]
    yield build(f"over {lowest - 1:,}", lambda size: size >= lowest, is_shown=is_least)
    yield build(f"at most {highest:,}", lambda size: size <= highest)
    if (step := math.gcd(*(size - lowest for size in seen))) > 1 and (step, lowest % step) != (2, 1):
        past = f"{lowest % step:,} past " if lowest % step else ""
        yield build(f"{past}a multiple of {step:,}", lambda size: (size - lowest) % step == 0)
    yield from (build_for_tile(tile) for tile in range(2, _WIDEST_TILE + 1) if all(size % tile for size in seen))
    if not any(size.bit_count() == 1 for size in seen):
        yield build("no power of two", lambda size: size.bit_count() != 1)


def _list_orders(first: str, second: str, failing: list[Trial]) -> Iterator[_Trait]:
    def compare(trial: Trial) -> int:
        return (trial.sizes[first] > trial.sizes[second]) - (trial.sizes[first] < trial.sizes[second])

    signs = set(map(compare, failing))
    if words := _ORDER_IN_WORDS.get(tuple(sorted(signs))):
        yield _Trait(f"`{first}` is", f"{words} `{second}`", lambda trial: compare(trial) in signs)


def _list_choice_traits(
    choices: Mapping[str, Sequence[str]], read: Callable[[Trial], Mapping[str, str]], form: str, failing: list[Trial]
) -> Iterator[_Trait]:
    """Yield what each input has in all failures, and then what some input or other has."""

    def build(names: Sequence[str], among: Sequence[str]) -> _Trait:
        words = f"{f'`{names[0]}`' if len(names) == 1 else 'an input'} {form.format(' or '.join(among))}"
        is_shown = len(names) == 1 and choices[names[0]][0] not in among
        return _Trait("trial has", words, lambda trial: any(read(trial)[name] in among for name in names), is_shown)

    varied = [name for name, each in choices.items() if len(each) > 1]
    for name in varied:
        seen = {read(trial)[name] for trial in failing}
        yield build([name], [choice for choice in choices[name] if choice in seen])
    others = choices[varied[0]][1:] if len(varied) > 1 else ()
    for count in range(1, len(others) + 1):
        traits = (build(varied, among) for among in itertools.combinations(others, count))
        yield from (trait for trait in traits if all(map(trait.holds, failing)))
