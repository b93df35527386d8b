"""A worker reads a task, does it and replies. Frameworks and users' code load only here."""

import contextlib
import gc
import os
import signal
import sys
import time
from pathlib import Path

from orchestrator.common.errors import StaleWorkerError, TapeEndedError
from orchestrator.execution import examination
from orchestrator.execution.hosting import pool
from orchestrator.execution.job import Job
from orchestrator.execution.stage_memory import StageMemory
from orchestrator.execution.task import Task
from orchestrator.execution.work import perform_work
from orchestrator.receipts.watch import Unwatched, Watch
from orchestrator.records.findings import Findings
from orchestrator.runtimes import tf32
from orchestrator.scheduler.worker.process import END_OF_LOG
from orchestrator.system import memory
from orchestrator.system.file_trace import FileTrace
from orchestrator.system.housekeeping import Housekeeping, log_foreign_traceback
from orchestrator.user_code.imports import IMPORTER
from orchestrator.user_code.unwritten_memory import UNWRITTEN


def serve(tasks: int, replies: int, stages_fd: int, trace: FileTrace | None = None) -> None:
    # The signal comes at a timeout, and far ends are then to show their stacks too.
    signal.signal(signal.SIGUSR1, lambda *_: pool.cut_all())
    house, stages, folder = Housekeeping(), StageMemory(stages_fd), Path.cwd()
    log = os.dup(sys.stdout.fileno())  # A model may close or redirect stdout.
    UNWRITTEN.install(lambda: IMPORTER.running)
    watch = Watch(trace, serve.__code__) if trace else Unwatched()
    gc.freeze()  # What is imported stays, so collections needn't walk it.
    with open(tasks, "rb") as incoming, open(replies, "wb") as outgoing:
        for line in incoming:
            findings = perform(Task.from_json(line), stages, watch)
            house.end_if_forked()
            house.tidy_up(folder)
            os.write(log, END_OF_LOG)
            outgoing.write(findings.to_json() + b"\n")
            outgoing.flush()
            if findings.spoil_their_worker:
                incoming.read()  # Wait until the slot ends this worker.


def perform(task: Task, stages: StageMemory, watch: Unwatched) -> Findings:
    if not IMPORTER.loaded.is_current():
        return Findings(needs_fresh_worker=True)
    started = time.perf_counter()
    tf32.begin_case()
    if not (task.servers or task.work):  # An idle server holds memory, and perhaps a device.
        pool.end_servers()
    job = Job(task, stages, watch)
    findings = job.findings
    watch_peak = task.memory is not None and memory.forget_peak()
    try:
        with contextlib.closing(job):
            if task.work:
                perform_work(task.work, job)
            elif isinstance(watch, Watch):
                from orchestrator.execution.reuse.watched import examine_watched

                examine_watched(job, watch)
            else:
                examination.examine(job)
        findings.receipt = job.reads.make_receipt(task)
        if watch_peak and task.memory:
            memory.require_peak_within(task.memory)
    except StaleWorkerError:
        return Findings(needs_fresh_worker=True)
    except TapeEndedError:
        return Findings(needs_fresh_worker=True, needs_reference=True)
    except BaseException as error:  # This catches SystemExit too, since a model's sys.exit(0) is no pass.
        log_foreign_traceback(error)
        fault = job.blame(error)
        with contextlib.suppress(Exception):  # The fault, such as a shortage, may stand in the way of this too.
            findings.receipt = findings.receipt or job.reads.make_receipt(task)
        findings.fault, findings.checks, findings.journal = fault, [], job.journal.read_if_cut_short()
    findings.seconds = time.perf_counter() - started
    return findings
