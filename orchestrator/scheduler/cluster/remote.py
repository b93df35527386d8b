"""Inside a Dask worker, run tasks in the usual slots, and store files by their content."""

import dataclasses
import json
import os
import shutil
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from orchestrator.execution.stage_memory import Progress
from orchestrator.execution.task import Task
from orchestrator.plan.dependencies import list_case_files
from orchestrator.plan.encoding import replace_paths
from orchestrator.records.case_files import list_folder
from orchestrator.scheduler.worker.slot import Slot
from orchestrator.specs.paths import is_on_hub
from orchestrator.system.cache import get_cache_folder, mark_as_used
from orchestrator.system.fingerprint import Fingerprint, hash_contents, hash_file, list_files_to_send
from orchestrator.system.machine import count_usable_cores

Manifest = dict[str, str]  # A path on the client → the SHA-256 of what it holds.
LEASE_SECONDS = 20  # A client that is silent for this long was killed, and its workers go too.
# Dask's nanny sets these for its own sake, and they would colour a benchmark. Any other value is the user's.
_SET_BY_DASK = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_TRIM_THRESHOLD_": "65536",
}
_runs_lock = threading.Lock()


def build_manifest(task: Task) -> Manifest:
    return Fingerprint.take(list_files_to_send(list_case_files(task.plan, Path(task.folder)))).files


class _ClientRun:
    """Each client's run has slots of its own on this worker, so no run meets another's code."""

    def __init__(self) -> None:
        self.folder = tempfile.mkdtemp(prefix="orchestrator-run-")
        self.renewed = time.monotonic()
        self.idle: list[tuple[str, Slot]] = []
        self.busy: dict[str, Slot] = {}
        self.lock = threading.Lock()
        self.ended = False

    def borrow(self, task: Task) -> Slot:
        with self.lock:
            best = next((each for each in self.idle if each[0] == task.model_key), next(iter(self.idle), None))
            if best:
                self.idle.remove(best)
            environment = {key: value for key, value in os.environ.items() if _SET_BY_DASK.get(key) != value}
            slot = self.busy[task.id] = best[1] if best else Slot(None, environment)
            if self.ended:
                slot.abort()
            return slot

    def give_back(self, task: Task, slot: Slot) -> None:
        if task.servers:  # The next case that needs one may go to another worker.
            slot.close()
        with self.lock:
            self.busy.pop(task.id, None)
            self.idle.append((task.model_key, slot))
        if self.ended:
            self.end()

    def end(self) -> None:
        with self.lock:
            self.ended = True
            for slot in self.busy.values():
                slot.abort()
            while self.idle:
                self.idle.pop()[1].close()
        shutil.rmtree(self.folder, ignore_errors=True)


_runs: dict[str, _ClientRun] = {}


def _get_run(run_id: str) -> _ClientRun:
    with _runs_lock:
        if run_id not in _runs:
            _runs[run_id] = _ClientRun()
            threading.Thread(target=_watch_lease, args=(run_id, _runs[run_id]), daemon=True).start()
        return _runs[run_id]


def _watch_lease(run_id: str, run: _ClientRun) -> None:
    while not run.ended and time.monotonic() - run.renewed < LEASE_SECONDS:
        time.sleep(0.5)
    if not run.ended:
        end_run(run_id)


def renew(run_id: str) -> dict[str, Progress]:
    """Renew the lease, and return the progress of the run's cases here."""
    if (run := _runs.get(run_id)) is None:
        return {}
    run.renewed = time.monotonic()
    return {case: slot.read_progress() for case, slot in run.busy.copy().items()}


def end_run(run_id: str) -> None:
    if run := _runs.pop(run_id, None):
        run.end()


def _locate_stored(digest: str) -> Path:
    return get_cache_folder() / "files" / digest


def receive(sender: str, digest: str, offset: int, data: bytes, is_last: bool) -> None:
    partial = _locate_stored(f"{digest}.{sender}.{os.getpid()}.partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    with partial.open("ab" if offset else "wb") as file:
        file.write(data)
    if is_last and hash_file(partial) != digest:
        partial.unlink()
        raise OSError("the file changed while it was being sent")
    if is_last:
        partial.replace(_locate_stored(digest))


def run_task(run_id: str, task_json: bytes, manifest_json: str, share: int | None) -> dict[str, Any]:
    """Return the findings and the case's files, or the digests of files that must be sent first."""
    from distributed import get_worker

    worker, run, task = get_worker(), _get_run(run_id), Task.from_json(task_json)
    manifest: Manifest | None = json.loads(manifest_json)
    if manifest is not None and not _is_here(task, manifest):
        if missing := sorted({digest for digest in manifest.values() if not _locate_stored(digest).exists()}):
            return {"worker": worker.address, "missing": missing}
        with run.lock:
            task = _mirror(task, manifest, f"{run.folder}/files")
    task.share_machine(share or int(worker.state.nthreads), count_usable_cores())
    with tempfile.TemporaryDirectory() as folder:
        task.artefacts = f"{folder}/case"
        slot = run.borrow(task)
        try:
            findings = slot.run(task).to_json()
        finally:
            run.give_back(task, slot)
        if run.ended:  # Its lease ran out. A client that is still there sends the task again.
            return {"worker": worker.address, "missing": []}
        files = {name: Path(task.artefacts, name).read_bytes() for name in list_folder(Path(task.artefacts))}
    return {"worker": worker.address, "findings": findings.replace(task.mirror.encode(), b""), "files": files}


def _is_here(task: Task, manifest: Manifest) -> bool:
    """Tell whether this machine has the very same files in the same places, so that nothing need travel."""
    try:
        return Path(task.folder).is_dir() and all(hash_file(Path(path)) == each for path, each in manifest.items())
    except OSError:
        return False


def _mirror(task: Task, manifest: Manifest, root: str) -> Task:
    """Lay the files out below `root`, as they lie relative to one another, and return the task for those."""
    Path(root + task.folder).mkdir(parents=True, exist_ok=True)
    for path, digest in manifest.items():
        target = Path(root + path)
        target.parent.mkdir(parents=True, exist_ok=True)
        if hash_contents(target) != digest:
            target.unlink(missing_ok=True)  # Another case may still be reading the old one.
            # It is copied, since onnx refuses weights behind a link, and a case may write to its files.
            shutil.copyfile(_locate_stored(digest), target)
            target.chmod(0o755)
            mark_as_used(_locate_stored(digest))
    plan = replace_paths(task.plan, lambda path: path if is_on_hub(path) else root + path)
    return dataclasses.replace(task, plan=plan, folder=root + task.folder, mirror=root)
