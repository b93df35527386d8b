"""Tell this product's files from other programs' files of the same names, by their contents."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from orchestrator.common.errors import UsageError
from orchestrator.common.part_names import PARTS
from orchestrator.session.folder.stored_runs import JOURNAL, PREVIOUS, RESULTS, is_record

PAGE_MARK = 'content="orchestrator"'
_LOOKED_AT = 8192
_ANALYSES = rb'{\n "version": 1,\n "cases": \[\n  {\n   "id": '
# This is how each file begins, in this release and in the earlier ones.
_OPENINGS = {
    "junit.xml": rb'<\?xml version="1.0" encoding="utf-8"\?>\n<testsuites (name="[^"]*" tests="\d+" failures="\d+" '
    rb'errors="\d+")(?: skipped="\d+")? time="[\d.]+"><testsuite \1 skipped="\d+" time="[\d.]+" ?/?>',
    "summary.md": "### (✅|❌) .*: (passed|failed|not judged|nothing ran|interrupted|invalid)\n\n".encode(),
    "summary.csv": "\ufeffid,status,mode,output,message,".encode(),
    "audit.json": _ANALYSES,
    "calibrate.json": _ANALYSES,
    "bisect.json": rb'{\n "version": 1,\n "case": .*,\n "sought": ',
    "locate.json": rb'{\n "version": 1,\n "case": .*,\n "passed": ',
    "mend.json": rb'{\n "version": 1,\n "case": .*,\n "passed": \w+,\n "mended": ',
    **{f"{name}.onnx": rb"(?s)\x08.\x12\x0corchestrator" for name in ("mended", *PARTS)},
    "history.csv": '\ufeff"started","commit","id","figure","value",'.encode(),
    "history.json": rb'{\n "runs": \d+,\n "changes": \[',
    "suite.yaml": rb"# The bound is a tenth of the error that was found\.",
}


def is_ours(path: Path) -> bool:
    if path.name in (RESULTS, PREVIOUS, JOURNAL):
        return is_record(path)
    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(_LOOKED_AT)
        if path.suffix != ".html":
            return re.match(_OPENINGS[path.name], start) is not None
        file.seek(max(file.seek(0, os.SEEK_END) - 100, 0))  # A page from the user's own templates is marked at its end.
        return PAGE_MARK.encode() in start[:300] + file.read()
    return False


def require_no_strangers(folder: Path, names: Iterable[str]) -> None:
    for path in (folder / name for name in names):
        if path.is_file() and not is_ours(path):
            refuse(path)


def refuse(path: Path) -> None:
    raise UsageError(f"{path} was not written by orchestrator, so it is not replaced; move it, or choose another --out")


def remove_ours(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        if is_ours(folder / name):
            (folder / name).unlink()
