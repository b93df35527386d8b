"""Carry tasks to the workers of a Dask cluster."""

import contextlib
import json
import logging
import math
import re
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, wait
from importlib import metadata
from pathlib import Path
from typing import Any

from orchestrator.common.errors import CaseError, UsageError, describe
from orchestrator.common.wording import to_one_line
from orchestrator.execution.stage_memory import Progress
from orchestrator.execution.task import Task
from orchestrator.plan.encoding import decode
from orchestrator.plan.plans import require_possible_elsewhere
from orchestrator.records.findings import INTERRUPTED, Fault, Findings
from orchestrator.records.sweeps import REPRODUCER, REPRODUCER_INPUTS
from orchestrator.scheduler.cluster import remote
from orchestrator.scheduler.cluster.remote import Manifest, build_manifest
from orchestrator.scheduler.pool import WorkerPool, build_slot_counter, count_lanes
from orchestrator.scheduler.tasks import normalise_device

_CONNECT_SECONDS = 15
_PATIENCE_SECONDS = 30  # A case waits so long when the last worker that could run it is lost.
_ANSWER_SECONDS = 5
_MOST_SUBMISSIONS = 12
_CHUNK_BYTES = 16 * 2**20


class Cluster:
    def __init__(self, client: Any, local_share: int | None) -> None:
        self.client, self.local_share, self.run_id = client, local_share, uuid.uuid4().hex
        self.progress: dict[str, Progress] = {}
        self.closing, self.given_up = threading.Event(), threading.Event()
        self._sending: dict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)
        self._sent: set[tuple[str, str]] = set()
        self.refresh_workers()

    def refresh_workers(self) -> None:
        self.workers: dict[str, Any] = self.client.scheduler_info(n_workers=-1)["workers"]

    def ask(self, worker: str, function: Callable[..., Any], *args: Any) -> Future[Any]:
        """Call a function there from a thread of its own, so that a worker that hangs holds up no other."""
        answer: Future[Any] = Future()

        def call() -> None:
            try:
                answer.set_result(self.client.run(function, *args, workers=[worker])[worker])
            except BaseException as error:
                answer.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        return answer

    def keep_alive(self) -> None:
        asked: dict[str, Future[Any]] = {}
        while not self.closing.wait(1):
            try:
                self.refresh_workers()
            except Exception:  # The scheduler is gone; the lanes give up in their own time.
                self.workers = {}
            answers = [each.result() for each in asked.values() if each.done() and not each.exception()]
            self.progress = {case: each for answer in answers for case, each in answer.items()}
            waiting = {worker: each for worker, each in asked.items() if not each.done()}
            asked = {each: waiting.get(each) or self.ask(each, remote.renew, self.run_id) for each in self.workers}

    def find_placements(self, task: Task) -> dict[str, dict[str, int]]:
        """Return the workers that have the task's devices, each with its own names for those resources."""
        devices = [device for device in task.devices if device != "cpu"]
        found = {}
        for address, info in self.workers.items():
            own = {_normalise_resource(name): name for name in info["resources"]}
            if all(device in own for device in devices):
                found[address] = {own[device]: 1 for device in devices}
        return found

    def send(self, worker: str, digest: str, path: str) -> None:
        with self._sending[worker, digest], Path(path).open("rb") as file:
            if (worker, digest) in self._sent:
                return
            size = Path(path).stat().st_size
            for offset in range(0, max(size, 1), _CHUNK_BYTES):
                data, is_last = file.read(_CHUNK_BYTES), offset + _CHUNK_BYTES >= size
                self.client.run(remote.receive, self.run_id, digest, offset, data, is_last, workers=[worker])
            self._sent.add((worker, digest))


def _normalise_resource(name: str) -> str:
    try:
        return normalise_device(name.lower())
    except ValueError:
        return name


class ClusterLane:
    def __init__(self, cluster: Cluster, home: str) -> None:
        self._cluster, self._home = cluster, home
        self._aborted = threading.Event()
        self._case = ""

    def run(self, task: Task, ahead: Sequence[Task] = ()) -> Findings:
        cluster, self._case, trouble = self._cluster, task.id, ""
        if task.devices != ["cpu"] and cluster.workers and not cluster.find_placements(task):
            try:
                require_possible_elsewhere(decode(task.plan))
            except CaseError as error:
                return Findings(fault=Fault(error.reason, str(error)))
            wanted = " ".join(f"{device}=1" for device in task.devices if device != "cpu")
            advice = f'start one with --resources "{wanted}"'
            return Findings(fault=Fault("unavailable", f"no worker has the device; {advice}"))
        manifest = None if cluster.local_share else build_manifest(task)
        reply, has_files = None, False
        for _ in range(_MOST_SUBMISSIONS):
            try:
                reply = self._submit(task, manifest, has_files=has_files)
                if reply is None or "findings" in reply:
                    break
                self._home, paths = reply["worker"], {digest: path for path, digest in (manifest or {}).items()}
                for digest in reply["missing"]:
                    cluster.send(reply["worker"], digest, paths[digest])
                has_files = True
            except (Exception, CancelledError) as error:  # Dask blames a task for its workers' deaths; we don't.
                trouble = f": {to_one_line(describe(error), 400)}"
                has_files = False
                self._aborted.wait(0.5)
        if reply and "findings" in reply:
            return _unpack(task, reply)
        if self._aborted.is_set():
            return Findings(fault=INTERRUPTED)
        return Findings(fault=Fault(None, f"the scheduler, or every worker that could run it, is gone{trouble}"))

    def _submit(self, task: Task, manifest: Manifest | None, *, has_files: bool) -> Any:
        """Return None if the run is stopped or no worker is left, since Dask would wait for one for ever."""
        cluster, future, last_seen = self._cluster, None, time.monotonic()
        home, is_pinned = "", False
        while not self._aborted.is_set():
            if places := cluster.find_placements(task):
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > _PATIENCE_SECONDS or cluster.given_up.is_set():
                if not cluster.workers:
                    cluster.given_up.set()
                break
            if future is None and places:
                home = self._home if self._home in places else next(iter(places))
                # `allow_other_workers` would loosen `resources` too, so a device's task is pinned or has no home.
                is_pinned = bool(places[home]) and has_files and home == self._home
                has_home = is_pinned or (home == self._home and not places[home])
                future = cluster.client.submit(
                    remote.run_task,
                    *(cluster.run_id, task.to_json(), json.dumps(manifest), cluster.local_share),
                    pure=False,
                    resources=places[home] or None,
                    workers=[home] if has_home else None,
                    allow_other_workers=has_home and not is_pinned,
                )
                done = threading.Event()
                future.add_done_callback(lambda _, done=done: done.set())
            if future is None:
                self._aborted.wait(0.2)
            elif done.wait(0.2):
                return future.result()
            elif is_pinned and home not in places:
                future.cancel()
                future = None
        return None

    def read_progress(self) -> Progress:
        return self._cluster.progress.get(self._case, Progress("on the cluster"))

    def abort(self) -> None:
        self._aborted.set()

    def close(self) -> None:
        """The slots belong to the run on each worker, and end with it."""


def _unpack(task: Task, reply: dict[str, Any]) -> Findings:
    for name, content in reply["files"].items() if task.artefacts else ():
        # A worker's names must not lead out of the folder.
        file = Path(str(task.artefacts), name if name in (REPRODUCER, REPRODUCER_INPUTS) else Path(name).name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return Findings.model_validate_json(reply["findings"])


@contextlib.contextmanager
def open_cluster_pool(
    address: str, tasks: Sequence[Task], jobs: int | None, slots: Mapping[str, int], setup_timeout: float | None
) -> Iterator[WorkerPool]:
    try:
        import distributed
    except ImportError:
        raise UsageError('--cluster needs Dask: pip install "dask[distributed]"') from None
    if address != "local" and not re.fullmatch(r"((tcp|tls|wss?|ucx)://)?[^/]+", address):
        raise UsageError(f"--cluster {address}: write it as tcp://HOST:PORT, or `local`")
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with contextlib.ExitStack() as stack:
        share = count_lanes(tasks, jobs) if address == "local" else None
        target, count_slots = address, build_slot_counter(slots)
        if share:
            devices = {device for task in tasks for device in task.devices} - {"cpu"}
            resources = {device: count_slots(device) for device in devices}
            target = stack.enter_context(_start_local_cluster(share, resources))
        try:
            client = stack.enter_context(distributed.Client(target, timeout=_CONNECT_SECONDS, set_as_default=False))
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            why = to_one_line(str(error))
            raise UsageError(f"--cluster {address}: no scheduler with a worker answers ({why})") from None
        cluster = Cluster(client, share)
        _require_same_release(cluster)
        threading.Thread(target=cluster.keep_alive, daemon=True).start()
        threads = [(i, worker) for worker, info in cluster.workers.items() for i in range(info["nthreads"])]
        lanes = [ClusterLane(cluster, worker) for _, worker in sorted(threads)[:jobs]]
        try:
            yield WorkerPool(lanes, count_slots if share else lambda _: math.inf, setup_timeout)
        finally:
            cluster.closing.set()
            wait([cluster.ask(worker, remote.end_run, cluster.run_id) for worker in cluster.workers], _ANSWER_SECONDS)


def _require_same_release(cluster: Cluster) -> None:
    own = metadata.version("orchestrator")
    answers = {cluster.ask(worker, metadata.version, "orchestrator"): worker for worker in cluster.workers}
    for answer in wait(answers, _ANSWER_SECONDS).done:
        if isinstance(answer.exception(), metadata.PackageNotFoundError):
            raise UsageError(f"the worker at {answers[answer]} has no orchestrator; install {own}, as here")
        if not answer.exception() and answer.result() != own:
            raise UsageError(f"the worker at {answers[answer]} has orchestrator {answer.result()}, and this is {own}")


def _start_local_cluster(threads: int, resources: dict[str, float]) -> Any:
    import distributed

    # It needs no processes, since the slots isolate the cases. Left to itself, Dask listens on every interface.
    return distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=threads,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address=None,
        resources=resources,
        memory_limit=None,
        silence_logs=logging.CRITICAL,
    )
