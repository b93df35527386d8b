"""List the images that a folder holds, those that a list picks of them, and their masks."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from orchestrator.common.accents import compose
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import listing, plural, shorten
from orchestrator.system.folder_walk import walk_following_links
from orchestrator.tensors.files.text_files import read_numbered_lines

IMAGE_SUFFIX = r"\.(jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|ppm|pgm|avif)"
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
_MARKED_STEM = re.compile(r'"?(?P<stem>.+?)"?[\s,;]+"?(?P<mark>[-+]?\d{1,9})"?')
DIFFICULT = -1  # VOC's evaluation leaves such an image out.
_VOC_MARKS: dict[int | None, int] = {1: 1, -1: 0, 0: DIFFICULT}  # Its lists mark whether an image shows one class.

Labelled = list[tuple[str, int | None]]  # Paths within the folder.


def find_masks(files: list[str], folder: Path, notices: list[Notice], *, are_all: bool) -> dict[str, str]:
    """Find for each image the mask that has its stem: in the same sub-folder or, failing that, in any."""
    masks = find_images(folder, notices)
    by_stem, found = _index_by_stem(masks), {}
    for file in files:
        namesakes = next(filter(None, map(by_stem.get, _get_stems(file))), [])
        if len(namesakes) != 1:
            which = f"could have the masks {listing(namesakes, 3)}" if namesakes else "has no mask with its stem"
            raise DataError(f"the image {file} {which} in {folder}")
        found[file] = namesakes[0]
    if are_all and (unused := sorted(set(masks) - set(found.values()))):
        notices.append(Notice(f"no image for {listing(unused, 3)} in {folder}", Code.UNREAD_FILES))
    return found


def _index_by_stem(files: list[str]) -> dict[str, list[str]]:
    by_stem = defaultdict(list)
    for file in files:
        for stem in _get_stems(file):
            by_stem[stem].append(file)
    return by_stem


def _get_stems(file: str) -> tuple[str, str]:
    """Return a file's stem with its folders, and without them."""
    stem = simplify_path(file).rpartition(".")[0]
    return f"/{stem}", stem.rpartition("/")[2]


def find_images(folder: Path, notices: list[Notice], but: Collection[Path | None] = ()) -> list[str]:
    """Return the images' paths within the folder, in order, leaving out some files or sub-folders."""
    if not folder.is_dir():
        raise DataError(f"no such folder: {folder}")
    files: list[str] = []
    others: list[str] = []
    for parent, folders, names in walk_following_links(folder):
        folders[:] = [name for name in folders if is_content(name) and Path(parent, name) not in but]
        for name in filter(is_content, names):
            path = Path(parent, name)
            if path not in but:
                is_image = re.search(IMAGE_SUFFIX + r"\Z", name.lower())
                (files if is_image else others).append(path.relative_to(folder).as_posix())
    if not files:
        raise DataError(f"{folder} holds no images")
    if others:
        text = f"{plural(len(others), 'file')} in {folder} not read as images: {listing(sorted(others), 3)}"
        notices.append(Notice(text, Code.UNREAD_FILES))
    return sorted(files, key=compose)


def is_content(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def simplify_path(name: str) -> str:
    return compose(name.replace("\\", "/").removeprefix("./")).casefold()


def read_stem_list(path: Path, files: list[str], folder: Path) -> Labelled:
    """Return the images that a list names, each with the class in its second column if there is one."""
    by_stem, marks = _index_by_stem(files), dict[str, int | None]()
    for number, line in read_numbered_lines(path):
        if line.startswith("# ") or not (line := line.strip(",; \t\x1a")):
            continue
        typed, mark = line.strip('"'), None
        if not _look_up(typed, by_stem) and (match := _MARKED_STEM.fullmatch(line)):
            typed, mark = match["stem"], int(match["mark"])
        if len(namesakes := _look_up(typed, by_stem)) > 1:
            raise DataError(f"{path}:{number}: {typed!r} could be {listing(namesakes, 3)}; write more of its path")
        if not namesakes:
            raise DataError(f"{path}:{number}: `list` names {shorten(typed, 60)!r}, and {folder} has no such image")
        if namesakes[0] in marks:
            raise DataError(f"{path}:{number}: {namesakes[0]!r} is listed twice")
        if marks and (mark is None) != (next(iter(marks.values())) is None):
            raise DataError(f"{path}:{number}: either every line of `list` has a second column, or none has")
        marks[namesakes[0]] = mark
    if not marks:
        raise DataError(f"{path} names no images")
    used = set(marks.values())
    is_of_one_class = -1 in used and used <= _VOC_MARKS.keys()
    return [(file, _VOC_MARKS[mark] if is_of_one_class else mark) for file, mark in marks.items()]


def _look_up(typed: str, by_stem: dict[str, list[str]]) -> list[str]:
    """Find the images of this stem or this name. If it has a folder, they must lie in that."""
    plain = simplify_path(typed)
    stem = re.sub(IMAGE_SUFFIX + r"\Z", "", plain)
    found = by_stem.get(f"/{stem}") or by_stem.get(stem, [])
    return [file for file in found if stem == plain or simplify_path(file).endswith(plain)]
