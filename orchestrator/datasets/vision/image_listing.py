"""List the images that a folder holds, and their labels."""

import itertools
import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import listing, plural, shorten
from orchestrator.tensors.files.text_files import parse_class_index, read_numbered_lines

_SUFFIX = r"\.(jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|ppm|pgm|avif)"
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
_LABEL_LINE = re.compile(r'"?(?P<file>.+?)"?[\s,;|]+"?(?P<index>[-+]?\d[\d.eE+]*)"?[\s,;]*')

Labelled = list[tuple[str, int | None]]  # Paths within the folder.


def list_images(folder: Path, labels: Path | None, notices: list[Notice], limit: int | None) -> Labelled:
    files = find_images(folder, notices, but=labels)
    if labels:
        return _label_by_file(files, folder, labels, limit)
    return _interleave(_label_by_subfolder(files, folder), limit)


def find_masks(files: list[str], folder: Path, notices: list[Notice], *, are_all: bool) -> dict[str, str]:
    """Find for each image the mask that has its stem: in the same sub-folder or, failing that, in any."""
    masks, by_stem, found = find_images(folder, notices), defaultdict(list), {}
    for mask in masks:
        for stem in dict.fromkeys(_get_stems(mask)):
            by_stem[stem].append(mask)
    for file in files:
        namesakes = next(filter(None, map(by_stem.get, _get_stems(file))), [])
        if len(namesakes) != 1:
            which = f"could have the masks {listing(namesakes, 3)}" if namesakes else "has no mask with its stem"
            raise DataError(f"the image {file} {which} in {folder}")
        found[file] = namesakes[0]
    if are_all and (unused := sorted(set(masks) - set(found.values()))):
        notices.append(Notice(f"no image for {listing(unused, 3)} in {folder}", Code.UNREAD_FILES))
    return found


def _get_stems(file: str) -> tuple[str, str]:
    """Return a file's stem with its folders, and without them."""
    stem = _simplify(file).rpartition(".")[0]
    return f"/{stem}", stem.rpartition("/")[2]


def find_images(folder: Path, notices: list[Notice], but: Path | None = None) -> list[str]:
    """Return the images' paths within the folder, in order, leaving out one file or sub-folder."""
    if not folder.is_dir():
        raise DataError(f"no such folder: {folder}")
    files: list[str] = []
    others: list[str] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if _is_content(name) and Path(parent, name) != but]
        for name in filter(_is_content, names):
            path = Path(parent, name)
            if path != but:
                is_image = re.search(_SUFFIX + r"\Z", name.lower())
                (files if is_image else others).append(path.relative_to(folder).as_posix())
    if not files:
        raise DataError(f"{folder} holds no images")
    if others:
        text = f"{plural(len(others), 'file')} in {folder} not read as images: {listing(sorted(others), 3)}"
        notices.append(Notice(text, Code.UNREAD_FILES))
    return sorted(files)


def _is_content(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def _label_by_subfolder(files: list[str], folder: Path) -> Labelled:
    loose = [file for file in files if "/" not in file]
    if len(loose) == len(files):
        return [(file, None) for file in files]
    if loose:
        raise DataError(f"{folder / loose[0]} has no label: it lies outside the classes' folders")
    classes = sorted(each.name for each in folder.iterdir() if each.is_dir() and _is_content(each.name))
    numbered = all(name.isdecimal() for name in classes)
    index = {name: int(name) if numbered else i for i, name in enumerate(classes)}
    return [(file, index[file.partition("/")[0]]) for file in files]


def _interleave(images: Labelled, limit: int | None) -> Labelled:
    """If only the first are to be used, put each class's first image ahead of any second one, and so on."""
    if limit is None or limit >= len(images):
        return images
    by_class = defaultdict(list)
    for image in images:
        by_class[image[1]].append(image)
    return [image for turn in itertools.zip_longest(*by_class.values()) for image in turn if image]


def _simplify(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/").removeprefix("./")).casefold()


def _label_by_file(files: list[str], folder: Path, labels: Path, limit: int | None) -> Labelled:
    """With a `limit`, the list and the folder need agree only on that many of the first lines."""
    exact, by_plain_name, by_bare_name = set(files), {_simplify(file): file for file in files}, defaultdict(list)
    for path in files:
        by_bare_name[_simplify(path).rpartition("/")[2]].append(path)
    labelled: dict[str, int | None] = {}
    for number, line in read_numbered_lines(labels):
        match = _LABEL_LINE.fullmatch(line)
        is_heading = not labelled and not re.search(_SUFFIX, line.lower())
        if is_heading or line.startswith("# ") or not line.strip(",;| \t\x1a"):
            continue
        if not match or parse_class_index(match["index"]) is None:
            raise DataError(f"{labels}:{number}: {shorten(line, 60)!r} is not `file index`; is its label missing?")
        typed = match["file"]
        file = typed if typed in exact else by_plain_name.get(_simplify(typed))
        namesakes = [file] if file else by_bare_name.get(_simplify(typed), [])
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
    if unlabelled := [file for file in files if file not in labelled]:
        advice = f"; `limit: {len(labelled)}` uses only those listed" if labelled else ""
        raise DataError(f"{labels} has no label for {listing(unlabelled, 3)} in {folder}{advice}")
    return list(labelled.items())
