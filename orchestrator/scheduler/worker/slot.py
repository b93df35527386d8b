"""A slot supervises a worker. Whatever a task does to it, the slot returns findings and is ready for the next."""

import contextlib
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator import verdict
from orchestrator.common.errors import Reason
from orchestrator.common.notices import Code, warning
from orchestrator.common.wording import describe_exit, format_innermost_frames, format_mebibytes
from orchestrator.execution.stage_memory import Clock, Progress
from orchestrator.execution.task import Task
from orchestrator.records.case_files import remove_case_files
from orchestrator.records.findings import INTERRUPTED, Breakdown, Fault, Findings
from orchestrator.scheduler.worker.exchange import Exchange, Log
from orchestrator.scheduler.worker.follow_ups import follow_up
from orchestrator.scheduler.worker.process import WorkerProcess
from orchestrator.scheduler.worker.watch import Watch
from orchestrator.system import processes

_TICK = 0.05
_LEAK_CHECK_SECONDS = 2
_MOST_SUSPECTS = 100


class _FaultError(Exception):
    def __init__(self, reason: Reason | None, message: str, *, is_a_steps_own: bool = True) -> None:
        self.fault, self.is_a_steps_own = Fault(reason, message), is_a_steps_own


class Slot:
    def __init__(self, worker: WorkerProcess | None = None, environment: Mapping[str, str] | None = None) -> None:
        self._exchange = Exchange(worker) if worker else None
        self._environment = environment
        self._aborted, self._closing = threading.Event(), threading.Lock()
        self._is_fresh = True
        self._company: deque[str] = deque(maxlen=_MOST_SUSPECTS)  # This worker ran these cases last.
        self._checked_for_leaks = time.monotonic()

    def run(self, task: Task, ahead: Sequence[Task] = ()) -> Findings:
        """The worker may go on to those `ahead` at once. They must be the next that are run, in that order."""
        log = Log()
        findings = self._attempt_to_the_end(task, log, ahead, fresh=task.fresh)
        for attempt in range(2, task.retries + 2):
            if not verdict.deserves_retry(findings):
                break
            first_line = verdict.weigh(findings).message.partition("\n")[0]
            log.add(f"\n--- attempt {attempt}, after: {first_line}\n".encode(errors="backslashreplace"))
            again = self._attempt_to_the_end(task, log, fresh=True)
            if again.fault and again.fault.reason == "unavailable":  # That must not turn a failure into a skip.
                break
            findings = again
            if verdict.weigh(findings).status == "passed":
                findings.flaky = True
                findings.notice(warning(f"it passed on attempt {attempt}, after: {first_line}", Code.FLAKY))
        if log:
            findings.log_tail = log.format_tail()
            if task.artefacts:
                log.save(Path(task.artefacts))
        return findings

    def _attempt_to_the_end(self, task: Task, log: Log, ahead: Sequence[Task] = (), *, fresh: bool) -> Findings:
        started, findings = time.monotonic(), self._attempt_twice(task, log, ahead, fresh=fresh)
        if task.work is None and (findings.journal or findings.sweep):
            findings = follow_up(task, findings, self._watch.choose_patience(), self._attempt_in_a_new_worker)
            findings.seconds = time.monotonic() - started
        return findings

    def _attempt_in_a_new_worker(self, task: Task) -> Findings:
        """Its log would only repeat the first attempt's, whose files stay."""
        self.close()
        return self._attempt(task, Log(), fresh=False)

    def _attempt_twice(self, task: Task, log: Log, ahead: Sequence[Task] = (), *, fresh: bool) -> Findings:
        """An earlier case may have corrupted the heap or filled the memory, so after these faults it runs again."""
        is_unfit = self._exchange and not task.work and self._exchange.worker.is_watched != task.is_watched
        if (
            is_unfit
            or (fresh and not self._is_fresh)
            or (not task.servers and self._has_leaked(task.workers_on_machine))
        ):
            self.close()
        company = self._company
        first = self._attempt(task, log, ahead, fresh=fresh)
        if first.needs_fresh_worker:
            task.plays_tapes &= not first.needs_reference
            return self._attempt_twice(task, log, fresh=True)
        if not (first.fault and first.fault.breaks_a_worker):
            return first
        log.add(b"\n--- again, in a fresh worker\n")
        second = self._attempt(task, log, fresh=True)
        if second.fault and second.fault.reason == "unavailable":  # It took its board down, which must not skip it.
            return first
        was_crowded = first.fault.reason == "memory" and company  # What earlier cases keep is no fault of theirs.
        if not (was_crowded or (second.fault and second.fault.breaks_a_worker)):
            second.breakdown = Breakdown(first.fault, [each for each in reversed(company) if each != task.id])
        return second

    def _attempt(self, task: Task, log: Log, ahead: Sequence[Task] = (), *, fresh: bool) -> Findings:
        if fresh and task.artefacts:
            remove_case_files(Path(task.artefacts))
        exchange = self._exchange or Exchange(WorkerProcess(self._environment, is_watched=task.is_watched))
        self._exchange = exchange
        if not exchange.sent:
            exchange.stages.write("starting a worker", Clock.START)
            exchange.send([task, *ahead])
        assert exchange.sent[0] is task
        self._is_fresh, started = False, time.monotonic()
        try:
            findings = Findings.model_validate_json(self._await_reply(exchange, task, log))
        except _FaultError as error:
            self.close()
            journal = exchange.stages.journal.read_if_cut_short() if error.is_a_steps_own else ""
            return Findings(fault=error.fault, journal=journal, seconds=time.monotonic() - started)
        except BaseException:  # A signal's handler may raise. The next task must not get this one's reply.
            self.close()
            raise
        if task.work is None and not (findings.fault and findings.fault.breaks_a_worker):
            self._company.append(task.id)
        if findings.spoil_their_worker or (findings.fault and task.may_have_broken_a_device(findings.fault)):
            self.close()
        return findings

    def _await_reply(self, exchange: Exchange, task: Task, log: Log) -> bytes:
        self._watch, last_tick = Watch(task), time.monotonic()
        while not self._aborted.is_set():
            if (reply := exchange.take_reply(log, _TICK)) is not None:
                return reply
            if exchange.has_closed:
                raise self._explain_crash(exchange, log)
            if (now := time.monotonic()) - last_tick >= _TICK:
                self._supervise(exchange, task, log, now - last_tick)
                last_tick = now
        raise _FaultError(*INTERRUPTED, is_a_steps_own=False)

    def _supervise(self, exchange: Exchange, task: Task, log: Log, elapsed: float) -> None:
        progress = exchange.stages.read()
        stage, is_setup = progress.stage, progress.clock == Clock.SETUP
        if exchange.worker.has_ended() and not exchange.has_news():
            raise self._explain_crash(exchange, log)
        if limit := self._watch.find_passed_limit(progress, exchange.stages.journal, elapsed):
            if progress.pid and not is_setup:
                processes.kill(progress.pid, signal.SIGUSR1)
                time.sleep(4 * _TICK)
            exchange.drain_all(log)
            setting = "--setup-timeout" if is_setup else "`timeout`"
            if not self._watch.is_stuck and exchange.stages.journal.count_steps():
                message = f"only {progress.done:,} of {progress.total:,} trials ran in {limit:g} s"
                raise _FaultError("timeout", f"{message}; raise `timeout`, or lower `trials`", is_a_steps_own=False)
            raise _FaultError("timeout", f"no result after {limit:g} s, while {stage}; see {setting}{_find_stack(log)}")
        if task.memory and not is_setup and (used := _measure_resident_bytes(exchange.worker)) > task.memory:
            cap = format_mebibytes(task.memory)
            raise _FaultError("memory", f"it used {format_mebibytes(used)} while {stage}, past the cap of {cap}")

    def _explain_crash(self, exchange: Exchange, log: Log) -> _FaultError:
        if self._aborted.is_set():
            return _FaultError(*INTERRUPTED, is_a_steps_own=False)
        time.sleep(_TICK)  # Its pipes close a moment before it ends; killing it now would hide how it did.
        code = exchange.worker.wait()
        exchange.drain_all(log)
        stage = exchange.stages.read().stage
        return _FaultError("crash", f"the worker {describe_exit(code)} while {stage}{_find_stack(log)}")

    def _has_leaked(self, workers_on_machine: int) -> bool:
        if self._exchange is None or self._exchange.sent:
            return False
        if time.monotonic() - self._checked_for_leaks < _LEAK_CHECK_SECONDS:
            return False
        self._checked_for_leaks = time.monotonic()
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return _measure_resident_bytes(self._exchange.worker) > physical / 2 / workers_on_machine

    def read_progress(self) -> Progress:
        return exchange.stages.read() if (exchange := self._exchange) else Progress("")

    def abort(self) -> None:
        """End the task at hand, and refuse any more. Any thread may call this."""
        self._aborted.set()
        if exchange := self._exchange:
            exchange.worker.cut()

    def close(self) -> None:
        with self._closing:
            exchange, self._exchange, self._is_fresh = self._exchange, None, True
            self._company = deque(maxlen=_MOST_SUSPECTS)
            if exchange:
                exchange.worker.close()


def _measure_resident_bytes(worker: WorkerProcess) -> int:
    import psutil

    total = 0
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(worker.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
    return total


def _find_stack(log: Log) -> str:
    return format_innermost_frames(log.format_tail().rpartition("\n--- ")[2])
