"""Give images their classes, from their sub-folders or from a file."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from orchestrator.common.accents import compose
from orchestrator.common.errors import DataError
from orchestrator.common.wording import listing, shorten, suggest
from orchestrator.datasets.vision.image_listing import IMAGE_SUFFIX, Labelled, is_content, simplify_path
from orchestrator.tensors.files.text_files import parse_class_index, read_numbered_lines

_LABEL_LINE = re.compile(r'"?(?P<file>.+?)"?[\s,;|]+"?(?P<index>[-+]?\d[\d.eE+]*)"?[\s,;]*')


def label_by_subfolder(
    files: list[str], folder: Path, classes: Sequence[str] | None
) -> tuple[Labelled, dict[int, str]]:
    """Return the images with their labels, and the labels' names. `classes` is a list, or the word `sorted`."""
    loose = [file for file in files if "/" not in file]
    if len(loose) == len(files) and not classes:
        return [(file, None) for file in files], {}
    if loose:
        raise DataError(f"{folder / loose[0]} has no label: it lies outside the classes' folders")
    names = sorted({compose(each.name) for each in folder.iterdir() if each.is_dir() and is_content(each.name)})
    if isinstance(classes, list):
        names = list(map(compose, classes))
    are_ids = not classes and all(name.isdecimal() for name in names)
    index = {name: int(name) if are_ids else i for i, name in enumerate(names)}
    owners = [compose(file.partition("/")[0]) for file in files]
    for name in (name for name in owners if name not in index):
        raise DataError(f"`classes` lacks the sub-folder {name!r} of {folder}; {suggest(name, names)}")
    labelled: Labelled = [(file, index[owner]) for file, owner in zip(files, owners, strict=True)]
    return labelled, {i: name for name, i in index.items()}


def interleave(images: Labelled, limit: int | None) -> Labelled:
    """If only the first are to be used, put each class's first image ahead of any second one, and so on."""
    if limit is None or limit >= len(images):
        return images
    by_class = defaultdict(list)
    for image in images:
        by_class[image[1]].append(image)
    return [image for turn in itertools.zip_longest(*by_class.values()) for image in turn if image]


def label_by_file(
    files: list[str], folder: Path, labels: Path, limit: int | None, wanted: list[str] | None = None
) -> Labelled:
    """Label all files, or those `wanted`. With a `limit`, only that many of the first lines need agree with them."""
    exact, by_plain_name, by_bare_name = set(files), {simplify_path(file): file for file in files}, defaultdict(list)
    for path in files:
        by_bare_name[simplify_path(path).rpartition("/")[2]].append(path)
    labelled: dict[str, int | None] = {}
    for number, line in read_numbered_lines(labels):
        match = _LABEL_LINE.fullmatch(line)
        is_heading = not labelled and not re.search(IMAGE_SUFFIX, line.lower())
        if is_heading or line.startswith("# ") or not line.strip(",;| \t\x1a"):
            continue
        if not match or parse_class_index(match["index"]) is None:
            raise DataError(f"{labels}:{number}: {shorten(line, 60)!r} is not `file index`; is its label missing?")
        typed = match["file"]
        file = typed if typed in exact else by_plain_name.get(simplify_path(typed))
        namesakes = [file] if file else by_bare_name.get(simplify_path(typed), [])
        if not namesakes:
            advice = "; `limit` uses only the first lines" if labelled else ""
            raise DataError(f"{labels}:{number}: {folder} has no image {typed!r}{advice}")
        if len(namesakes) > 1:
            raise DataError(f"{labels}:{number}: {typed!r} could be {listing(namesakes, 3)}; write its folder too")
        (file,) = namesakes
        if file in labelled:
            raise DataError(f"{labels}:{number}: {file!r} is listed twice")
        labelled[file] = parse_class_index(match["index"])
        if len(labelled) == limit:
            return list(labelled.items())
    if unlabelled := [file for file in wanted or files if file not in labelled]:
        advice = f"; `limit: {len(labelled)}` uses only those listed" if labelled and not wanted else ""
        raise DataError(f"{labels} has no label for {listing(unlabelled, 3)} in {folder}{advice}")
    return [(file, labelled[file]) for file in wanted or labelled]
