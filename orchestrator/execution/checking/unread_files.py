"""A file of an unknown format in a folder of outputs is passed over. Here it turns out whether it held one."""

import filecmp
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from orchestrator.common.notices import Code, Notice, doubt
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.plan.plans import Plan
from orchestrator.tensors.plain.packing import name_tensor_file

_FOR_PEOPLE = (".log", ".md", ".html", ".pdf", ".yaml", ".yml", ".toml")


def find_doubts(unread: Mapping[str, list[Path]], pairing: Pairing, plan: Plan) -> Iterator[Notice]:
    """`unread` holds the files by their role: `actual` or `expected`."""
    compared = {_to_file_stem(name) for output in pairing.expected or () for name in pairing.get_names(output)}
    outputs = {_to_file_stem(name) for output in pairing.actual for name in pairing.get_names(output)}
    dumped = {file.name: file for file in unread.get("actual", ())}
    for role, files in unread.items():
        for file in files:
            stems = {file.name.casefold()[: dot.start()] for dot in re.finditer(r"\.|$", file.name)}
            if stems & (compared if role == "expected" else outputs) or plan.leaves_unchecked(file.stem):
                continue
            is_numbered = re.fullmatch(r"output_?\d+", file.stem.casefold())
            if stems & outputs or is_numbered or (role == "expected" and _differ(file, dumped.get(file.name))):
                text = f"{file} seems to hold an output, in a format that isn't read"
                yield doubt(f"{text}; convert it, or give raw bytes the suffix .bin", Code.UNREAD_FILES)


def _to_file_stem(output: str) -> str:
    return name_tensor_file(output, "").casefold()


def _differ(file: Path, namesake: Path | None) -> bool:
    """What both sides wrote under one name, and wrote differently, is likely to be an output."""
    if namesake is None or file.suffix.lower() in _FOR_PEOPLE or not (file.is_file() and namesake.is_file()):
        return False
    return not filecmp.cmp(file, namesake, shallow=False)
