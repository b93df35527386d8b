"""Notice a model that numbers its classes in another way than the labels do."""

from collections import Counter
from collections.abc import Mapping

from orchestrator.common.notices import Code, Notice

Pairs = Counter[tuple[int, int]]  # It counts each label with its answer.


def doubt_folder_numbers(pairs: Pairs, names: Mapping[int, str]) -> list[Notice]:
    """torchvision's `ImageFolder` sorts folders as text, 10 before 2, and counts them from 0."""
    if not all(name.isdecimal() and int(name) == each for each, name in names.items()):
        return []
    places = {each: i for i, each in enumerate(sorted(names, key=names.__getitem__))}
    text = (
        "the answers fit far better if the classes' numbers are sorted as text and counted from 0, as torchvision "
        "does with folders; give the dataset `classes: sorted`, or a list in the model's order"
    )
    return [Notice(text, Code.CLASS_IDS)] if _fits_far_better(pairs, places) else []


def doubt_category_ids(pairs: Pairs, names: Mapping[int, str]) -> list[Notice]:
    labels = {label for label, _ in pairs}
    advice = "list the model's classes in the dataset's `classes`, or renumber them in `postprocess`"
    rivals = {
        "counted from 0, with no gaps; give the dataset `classes: sorted`": {x: i for i, x in enumerate(sorted(names))},
        f"one lower; {advice}": {each: each - 1 for each in labels},
        f"one higher; {advice}": {each: each + 1 for each in labels},
    }
    fitting = [how for how, rival in rivals.items() if _fits_far_better(pairs, rival)]
    return [
        Notice(f"the boxes' classes fit far better if the labels' are {how}", Code.CLASS_IDS) for how in fitting[:1]
    ]


def _fits_far_better(pairs: Pairs, rival: Mapping[int, int]) -> bool:
    """Go by the labels that the rival numbers otherwise. It must explain many of their answers."""
    moved = {pair: count for pair, count in pairs.items() if rival.get(pair[0], pair[0]) != pair[0]}
    as_stated = sum(count for (label, answer), count in moved.items() if answer == label)
    as_rival = sum(count for (label, answer), count in moved.items() if answer == rival[label])
    labels = {label for label, answer in moved if answer == rival[label]}  # One class alone may just be mistaken.
    return len(labels) > 1 and as_rival > max(2 * as_stated, sum(moved.values()) / 4)
