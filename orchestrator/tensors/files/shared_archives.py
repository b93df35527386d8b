"""Keep the archives from which many cases each take a few tensors, so that a worker seldom reads them again."""

import functools
import time
from dataclasses import dataclass
from pathlib import Path

from orchestrator.specs.paths import require_file
from orchestrator.tensors.files import tensor_files

_KEPT_FROM_READ = 3  # A file of only a case or two would just take memory.
_SECOND = 10**9


@dataclass
class _ReadHistory:
    reads: int = 0
    contents: tensor_files.Contents | None = None


@functools.lru_cache(maxsize=16)
def _get_history(path: Path, stamp: tuple[int, ...]) -> _ReadHistory:
    return _ReadHistory()


def read_shared(path: Path, decimal: str | None = None) -> tensor_files.Contents:
    """Read a file whose sources other cases may get too. Copy a source before it is changed or read."""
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
