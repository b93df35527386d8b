"""Turn what a suite says about tensors into sources that can be read."""

import copy
import functools
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.common import dtypes
from orchestrator.common.accents import respell
from orchestrator.common.dtypes import LabelKind, Values
from orchestrator.common.errors import DataError
from orchestrator.common.layouts import LayoutName
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import listing, suggest
from orchestrator.specs.paths import find_local_file, require_file
from orchestrator.specs.tensor_specs import TensorSpec
from orchestrator.tensors.files import tensor_files
from orchestrator.tensors.generators import Synthetic
from orchestrator.tensors.plain import uneven
from orchestrator.tensors.plain.signature import (
    Signature,
    TensorInfo,
    build_misfit_error,
    index_by_name,
    name_by_position,
)
from orchestrator.tensors.sources import Inline, Source

RECORD_ADVICE = "`orchestrator record` writes missing `expected` files"
_Opened = dict[tuple[str, str | None], tensor_files.Contents]  # By file and decimal mark.
_KEPT_FROM_READ = 3  # A file of only a case or two would just take memory.
_SECOND = 10**9


@dataclass
class Opener:
    """An opener opens one case's data."""

    fetch: Callable[[str], Path] = Path  # It makes a hub file local.
    signature: Signature = None
    other_signature: Signature = None  # It covers data that only the other side takes.
    seed_shift: int = 0  # It gives fresh draws from the same distributions.
    label_kind: LabelKind | None = None  # What the checks need a table's labels to be.
    has_own_labels: bool = False  # The case states `labels`, beside its dataset.
    outputs_may_be_uneven: bool = False  # Otherwise rows of unequal lengths are a mistake.
    takes_chats: bool = False  # Every side applies a chat template of its own.
    answers_whole_clips: bool = False  # An answer would say nothing of a part that was cut off.
    notices: list[Notice] = field(default_factory=list)
    fetch_if_there: Callable[[str], Path | None] = find_local_file
    unread_outputs: dict[str, list[Path]] = field(default_factory=dict)  # By role, the files of unknown formats.
    titled_inputs: dict[str, Source] = field(default_factory=dict)  # Tables of which lines were left out.

    @functools.cached_property
    def _declared(self) -> dict[str, TensorInfo]:
        return index_by_name(self.other_signature) | index_by_name(self.signature)

    def get_info(self, name: str) -> TensorInfo:
        return self._declared.get(name) or TensorInfo(name)

    def open_tensor(self, spec: TensorSpec, name: str, role: str) -> Source:
        return self._open(spec, name, role, {})

    def _open(self, spec: TensorSpec, name: str, role: str, opened: _Opened) -> Source:
        source: Source
        if role == "labels" and spec.file and spec.key is None and (boxes := _read_boxes(self.fetch(spec.file))):
            return boxes
        if spec.file is not None:
            if (key := (spec.file, spec.decimal)) not in opened:
                opened[key] = self._read_contents(spec.file, role, spec.decimal)
            source = copy.copy(_pick(opened[key], spec, name))
        elif spec.is_generated:
            if self.seed_shift:
                spec = spec.model_copy(update={"seed": spec.seed + self.seed_shift})
            source = Synthetic(label=f"{role} {name!r}", spec=spec, name=name)
        else:
            source = Inline(label=f"{role} {name!r}", values=spec.values)
        source.dtype = dtypes.parse(spec.dtype) if spec.dtype else None
        if spec.size_names:
            raise DataError(f"{source.label} has the size {spec.size_names[0]!r}, and only a sweep's inputs have names")
        source.shape = None if spec.shape is None else tuple(map(int, spec.shape))
        source.layout = spec.layout
        return self._split_by_sample(source, role)

    def _split_by_sample(self, source: Source, role: str) -> Source:
        may_be_uneven = role == "labels" or (self.outputs_may_be_uneven and role != "input")
        if may_be_uneven and isinstance(source, Inline) and source.shape is None and uneven.is_uneven(source.values):
            return tensor_files.to_source_by_sample(source.values, source.label, is_typed=source.dtype is None)
        return source

    def open_tensors(self, specs: dict[str, TensorSpec] | str, role: str) -> dict[str, Source]:
        if isinstance(specs, dict):
            opened: _Opened = {}
            return {name: self._open(spec, name, role, opened) for name, spec in specs.items()}
        contents = self._read_contents(specs, role)
        if not contents:
            raise DataError(f"{specs} holds no tensor")
        return {name or Path(specs).stem: self._split_by_sample(copy.copy(x), role) for name, x in contents.items()}

    def open_inputs(self, specs: dict[str, TensorSpec] | str) -> dict[str, Source]:
        """Open the inputs. A lone tensor, or input_0, input_1…, go by position, so files needn't know the names."""
        sources = respell(self.open_tensors(specs, "input"), self._declared)
        numbered = all(re.fullmatch(rf"(input|arr)_{i}", name) for i, name in enumerate(sources))
        if isinstance(specs, str) and (numbered or len(sources) == 1):
            sources = dict(zip(name_by_position(list(sources), self.signature), sources.values(), strict=True))
        self.titled_inputs |= {name: source for name, source in sources.items() if source.titles}
        return sources

    def read_inputs(self, sources: dict[str, Source]) -> Values:
        try:
            return {name: source.read(self.get_info(name)) for name, source in sources.items()}
        except DataError:
            if self.signature is not None and sources.keys() - self._declared.keys():  # The name is the real cause.
                advice = {"try": "the model's names for the data, or `feed: {INPUT: DATA}`"}
                raise build_misfit_error(list(sources), self.signature, more=advice) from None
            raise

    def _read_contents(self, file: str, role: str, decimal: str | None = None) -> tensor_files.Contents:
        """Read a file or a folder. Its sources are shared, so only copies of them may be used."""
        path = self.fetch(file)
        if path.is_dir():
            entries = tensor_files.list_folder(path)
            if unread := [each for each in entries if each.suffix.lower() not in tensor_files.SUFFIXES]:
                names = listing(each.name for each in unread)
                self.notices.append(Notice(f"not read, in {path}: {names}", Code.UNREAD_FILES))
                if role in ("actual", "expected"):
                    self.unread_outputs.setdefault(role, []).extend(unread)
            return tensor_files.read_folder(path, "input" if role == "input" else "output")
        if role == "expected" and not path.exists():
            raise DataError(f"no such file: {path}; {RECORD_ADVICE}")
        return _read_shared(path, decimal)


def _read_boxes(path: Path) -> Source | None:
    """Read labels that are a map for each sample. Those of a lone sample would pass for a file of several tensors."""
    value = tensor_files.load_json(path) if path.suffix.lower() == ".json" else None
    items = value if isinstance(value, list) else [value]
    if items and all(isinstance(item, dict) and "boxes" in item for item in items):
        return tensor_files.to_source_by_sample(items, str(path))
    return None


def _pick(contents: tensor_files.Contents, spec: TensorSpec, name: str) -> Source:
    contents = respell(contents, [spec.key or name])
    if spec.key is not None and spec.key not in contents:
        raise DataError(f"{spec.file} has no tensor {spec.key!r}; {suggest(spec.key, filter(None, contents))}")
    if spec.key is None and len(contents) == 1:
        return next(iter(contents.values()))
    if (key := spec.key or name) not in contents:
        raise DataError(f"{spec.file} holds {listing(contents)}; say which with `key`")
    return contents[key]


def find_layouts(sources: dict[str, Source]) -> dict[str, LayoutName]:
    return {name: source.layout for name, source in sources.items() if source.layout}


def find_untyped(sources: dict[str, Source]) -> frozenset[str]:
    return frozenset(name for name, source in sources.items() if source.own_dtype is None)


@dataclass
class _ReadHistory:
    reads: int = 0
    contents: tensor_files.Contents | None = None


@functools.lru_cache(maxsize=16)
def _get_history(path: Path, stamp: tuple[int, ...]) -> _ReadHistory:
    return _ReadHistory()


def _read_shared(path: Path, decimal: str | None = None) -> tensor_files.Contents:
    """Read a file, and keep it if many cases take tensors from it. Copy a source before it is changed or read."""
    if path.suffix.lower() not in tensor_files.HOLD_SEVERAL:
        return tensor_files.read_file(path, decimal)
    require_file(path)
    status = path.stat()
    seen = _get_history(path, (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    if seen.contents is not None:
        return seen.contents
    would_show_a_change = _is_past(status.st_ctime_ns)
    contents = tensor_files.read_file(path)
    seen.reads += 1
    if would_show_a_change and seen.reads >= _KEPT_FROM_READ and len(contents) > 1:
        seen.contents = contents
    return contents


def _is_past(time_ns: int) -> bool:
    """Tell whether the file system's clock has ticked since. Some tick only every two seconds."""
    tick = _SECOND // 20 if time_ns % _SECOND else 2 * _SECOND
    return time.time_ns() > time_ns + tick
