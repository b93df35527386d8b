"""A job notes what it really reads, and gives a receipt for it. `plan/dependencies.py` has what its plan states."""

from os.path import normpath

from orchestrator.execution.task import Task
from orchestrator.records.findings import Receipt
from orchestrator.system.fingerprint import hash_contents
from orchestrator.user_code.imported_code import ImportedCode
from orchestrator.user_code.imports import IMPORTER


class Reads:
    def __init__(self) -> None:
        self.sides: dict[str, tuple[dict[str, str], str]] = {}  # A role → its own files' digests, and its hub commit.
        self.far_imports: dict[str, ImportedCode] = {}  # A Python file that ran at a far end → what it imported.

    def make_receipt(self, task: Task) -> Receipt | None:
        """Return the receipt of a job that has closed, or None if it loaded no model and ran no code."""
        imports = IMPORTER.take_imported_code() | self.far_imports
        if not (self.sides or imports):
            return None
        sides, files = {}, dict[str, str]()
        for role, (sources, commit) in self.sides.items():
            # A file that the side wrote, such as a log that `argv` names, is none of its sources.
            unchanged = {path: digest for path, digest in sources.items() if hash_contents(path) == digest}
            sides[role] = "".join([*unchanged.values(), commit])
            files |= unchanged
        for code in imports.values() if task.lists_contents else ():
            files |= code.files
        digests = {
            normpath(file.removeprefix(task.mirror)): code.digest for file, code in imports.items() if code.digest
        }
        return Receipt(sides, digests, files if task.lists_contents else {})
