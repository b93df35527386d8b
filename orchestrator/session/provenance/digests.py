"""A history sees that a case's model, reference, data or checks were edited by a short digest of each."""

import contextlib
import hashlib
import json
import math
import os
from pathlib import Path

from orchestrator.model_files.checkpoint import list_settings_files
from orchestrator.plan.dependencies import PARTS
from orchestrator.plan.encoding import list_paths, replace_paths
from orchestrator.records.findings import Findings, Receipt
from orchestrator.records.results import IMPORTS_FOLLOW
from orchestrator.specs.paths import CheckpointName, is_on_hub
from orchestrator.suite.case_template import PlannedCase
from orchestrator.system.fingerprint import walk_files

_NOT_READ = "actual"  # Its files are a program's output, which nobody edits.
_NOTHING_READ = Receipt({}, {}, {})
# These limits hold for each path. A case with a `limit` may use far less than its folder holds.
_MOST_BYTES, _MOST_FILES, _BLOCK = 16 * 2**20, 1000, 2**12


class Digests:
    """One run's digests share this, so that each file is read once. They are the same in every checkout."""

    def __init__(self) -> None:
        self._fields: dict[tuple[str, str], str] = {}
        self._paths: dict[str, str] = {}

    def describe(self, case: PlannedCase, findings: Findings) -> dict[str, str]:
        """Return a digest for each part, or none after a fault, since the sides may not have loaded."""
        if findings.fault:
            return {}
        digests, receipt = {}, findings.receipt or _NOTHING_READ
        for part, fields in PARTS.items():
            texts = [field + self._make_portable(case, field) for field in fields if field in case.encoded]
            digests[part] = _hash_texts([*texts, receipt.sides.get(part, "")])
            if receipt.imports and (imports := _list_imports(case, fields, receipt)):
                digests[part] += IMPORTS_FOLLOW + _hash_texts(imports)
        return digests

    def _make_portable(self, case: PlannedCase, field: str) -> str:
        if not _may_name_a_file(text := case.encoded[field]):
            return text
        if (field, text) not in self._fields:
            rename = os.path.basename if field == _NOT_READ else self._name_by_content
            resolved = replace_paths({field: text}, rename)[field]
            self._fields[field, text] = resolved.replace(json.dumps(f"{case.folder}/")[:-1], '"')  # Options hold such.
        return self._fields[field, text]

    def _name_by_content(self, path: str) -> str:
        if is_on_hub(path):
            return path
        if isinstance(path, CheckpointName) and Path(path).is_dir():  # New weights there are no new data.
            return _hash_texts([self._name_by_content(str(file)) for file in list_settings_files(path)])
        if path not in self._paths:
            self._paths[path] = f"{_glimpse(Path(path))}/{Path(path).name}"
        return self._paths[path]


def _may_name_a_file(text: str) -> bool:
    """Rule out a field with no absolute path, which is far quicker than to decode it."""
    return '"/' in text


def _list_imports(case: PlannedCase, fields: tuple[str, ...], receipt: Receipt) -> list[str]:
    naming = [field for field in fields if _may_name_a_file(case.encoded.get(field, ""))]
    paths = (os.path.normpath(path) for field in naming for path in list_paths(field, case.encoded[field]))
    return [receipt.imports[path] for path in paths if path in receipt.imports]


def _hash_texts(texts: list[str]) -> str:
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:8]


def _glimpse(path: Path) -> str:
    """Hash names and sizes, and contents up to a limit. Past that, evenly spaced parts stand for the whole."""
    digest = hashlib.sha256()
    with contextlib.suppress(OSError):
        files = [path] if path.is_file() else sorted(walk_files(path))
        for file in files:
            digest.update(os.fsencode(f"{file.relative_to(path)} {file.stat().st_size}"))
        chosen = files[:: math.ceil(len(files) / _MOST_FILES) or 1]
        for file in chosen:
            size = file.stat().st_size
            stride = _BLOCK * max(math.ceil(size * len(chosen) / _MOST_BYTES), 1)
            with file.open("rb", buffering=0) as opened:
                for place in range(0, size, stride):
                    digest.update(os.pread(opened.fileno(), _BLOCK, place))
    return digest.hexdigest()
