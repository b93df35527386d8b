"""Short digests of a case's model, reference, data and checks, by which a history sees that one was edited."""

import contextlib
import hashlib
import json
import math
import os
from pathlib import Path

from orchestrator.plan.encoding import replace_paths
from orchestrator.records.findings import Findings
from orchestrator.specs.paths import is_on_hub
from orchestrator.suite.case_template import PlannedCase
from orchestrator.system.fingerprint import files_in

_FIELDS = {
    "model": ("model", "actual", "postprocess", "generate"),
    "reference": ("reference",),
    "data": ("inputs", "dataset", "preprocess", "expected", "labels"),
    "checks": ("compare", "rename", "unchecked", "benchmark"),
}
_NOT_READ = "actual"  # Its files are a program's output, which nobody edits.
# Of each path. A case with a `limit` may use far less than its folder holds.
_MOST_BYTES, _MOST_FILES, _BLOCK = 16 * 2**20, 1000, 2**12


class Digests:
    """For one run, in which each file is read once. They are the same in every checkout."""

    def __init__(self) -> None:
        self._fields: dict[tuple[str, str], str] = {}
        self._paths: dict[str, str] = {}

    def describe(self, case: PlannedCase, findings: Findings) -> dict[str, str]:
        """Empty after a fault, since its sides may not have loaded."""
        if findings.fault:
            return {}
        digests = {}
        for part, fields in _FIELDS.items():
            texts = [field + self._portable(case, field) for field in fields if field in case.encoded]
            texts.append(findings.digests.get(part, ""))
            digests[part] = hashlib.sha256("".join(texts).encode()).hexdigest()[:8]
        return digests

    def _portable(self, case: PlannedCase, field: str) -> str:
        text = case.encoded[field]
        if '"/' not in text:  # It names no file, which is far quicker to see than to decode it.
            return text
        if (field, text) not in self._fields:
            resolved = replace_paths({field: text}, os.path.basename if field == _NOT_READ else self._by_content)[field]
            self._fields[field, text] = resolved.replace(json.dumps(f"{case.folder}/")[:-1], '"')  # As in `options`.
        return self._fields[field, text]

    def _by_content(self, path: str) -> str:
        if is_on_hub(path):
            return path
        if path not in self._paths:
            self._paths[path] = f"{_glimpse(Path(path))}/{Path(path).name}"
        return self._paths[path]


def _glimpse(path: Path) -> str:
    """Names and sizes, and contents up to a limit. Past it, evenly spaced parts stand for the whole."""
    digest = hashlib.sha256()
    with contextlib.suppress(OSError):
        files = [path] if path.is_file() else sorted(files_in(path))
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
