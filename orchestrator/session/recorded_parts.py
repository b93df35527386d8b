"""Cases that share a golden file each record a part of it, and `record` adds those parts to the file as they come."""

from collections import defaultdict
from pathlib import Path

from orchestrator.common.errors import CaseError, describe, find_shortage
from orchestrator.execution.goldens.golden_files import Golden, merge_parts
from orchestrator.records.findings import Fault


class RecordedParts:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._by_case: dict[str, dict[str, Golden]] = {}  # A case → its parts, by the files that they belong to.
        self.faults: dict[str, Fault] = {}  # These cases' parts couldn't be added.

    def assign(self, case_id: str, goldens: list[Golden]) -> dict[str, str]:
        """Return where the case is to write its part of each of these files."""
        stem = f"{self._folder}/{len(self._by_case)}"
        parts = {x.file: x._replace(file=f"{stem}-{i}{Path(x.file).suffix}") for i, x in enumerate(goldens)}
        self._by_case[case_id] = parts
        return {file: part.file for file, part in parts.items()}

    def merge(self, case_ids: list[str]) -> None:
        """Add the parts that these cases have finished."""
        by_file = defaultdict[str, dict[str, Golden]](dict)
        for case_id in case_ids:
            for file, part in self._by_case[case_id].items():
                if part.provenance.exists():
                    by_file[file][case_id] = part
        for file, parts in by_file.items():
            try:
                merge_parts(file, list(parts.values()))
            except Exception as error:  # Whatever a format's library raises, the other files are still to be written.
                why = f"{file} can't be written: {find_shortage(error) or describe(error)}"
                self.faults |= dict.fromkeys(parts, Fault("data", str(error) if isinstance(error, CaseError) else why))
            for part in parts.values():
                Path(part.file).unlink(missing_ok=True)
