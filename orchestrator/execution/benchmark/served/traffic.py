"""Sends a benchmark's requests: so many at a time, or so many a second whatever the server does."""

import contextlib
import itertools
import random
import resource
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from orchestrator.common.errors import CaseError
from orchestrator.execution.answering.caller import Caller, Errand
from orchestrator.execution.benchmark.served.reply_store import ReplyStore
from orchestrator.execution.benchmark.served.tally import Tally
from orchestrator.execution.on_host import timing
from orchestrator.plan.keys import MOST_IN_FLIGHT
from orchestrator.servers.queries import RequestError

_Submit = Callable[..., object]
_LATE_SECONDS, _MOST_LATE = 0.1, 0.01
_FILES_WANTED = 4 * MOST_IN_FLIGHT


class Traffic:
    """The requests go through the errands in turn. The warm-up takes them from the end, so as to cache no others."""

    def __init__(self, caller: Caller, errands: Sequence[Errand], store: ReplyStore | None) -> None:
        self._caller, self._errands, self._store = caller, errands, store
        self.tally, self.first_ms = Tally(), 0.0
        self.sent = self.errors = self.most_in_flight = self._in_flight = 0
        self.first_error: tuple[int, str] | None = None
        self._lock, self._numbers = threading.Lock(), itertools.count()
        self.reached: set[int] = set()  # These errands have been sent.
        self._fatal: BaseException | None = None
        _allow_many_connections()

    def send(self, request: int, due: float | None = None) -> int:
        """Return its nanoseconds, from when it was due."""
        index = request % len(self._errands)
        errand, reply, error = self._errands[index], None, ""
        with self._lock:
            self.reached.add(index)
            self._in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self._in_flight)
        due = due or time.perf_counter()
        try:
            reply = self._caller.send(errand.query)
        except RequestError as failure:
            error = str(failure)
        ended = reply.ended_at if reply else time.perf_counter()
        with self._lock:
            self.first_ms = self.first_ms or 1000 * (ended - due)
            self.sent, self._in_flight = self.sent + 1, self._in_flight - 1
            if request >= 0:
                self.tally.add(request, due, ended, reply, errand.samples)
            if reply is None:
                self.errors, self.first_error = self.errors + 1, self.first_error or (request, error)
            elif self._store:
                self._store.add(index, request, reply)
        return round(1e9 * (ended - due))

    def send_next(self) -> int:
        """It is a `Measure`, for timing in pairs."""
        self.tally.began = self.tally.began or time.perf_counter()
        return self.send(next(self._numbers))

    def send_first(self) -> int:
        """It is a `Measure` too. Its reply is kept to be judged, and its time is no part of the tally."""
        return self.send(-len(self._errands))

    def warm_up(self, count: int, lanes: int) -> None:
        self.send_untimed(range(-1, -1 - (count and max(count, lanes)), -1), lanes)

    def send_untimed(self, errands: Sequence[int], lanes: int) -> None:
        count = len(self._errands)
        numbers = iter([index % count - count for index in errands])
        with self._open_threads(lanes) as submit:
            self._start_lanes(submit, lanes, timing.Length(len(errands)), numbers)

    def keep_in_flight(self, lanes: int, length: timing.Length) -> None:
        with self._open_threads(lanes) as submit:
            self.tally.began = time.perf_counter()
            self._start_lanes(submit, lanes, length, self._numbers)

    def _start_lanes(self, submit: _Submit, lanes: int, length: timing.Length, numbers: Iterator[int]) -> None:
        go_on = length.make_counter()

        def work() -> None:
            while not self._fatal and go_on():
                self.send(next(numbers))

        for _ in range(lanes):
            submit(work)

    def send_at_rate(self, rate: float, count: int) -> None:
        late, room = 0, threading.Semaphore(MOST_IN_FLIGHT)

        def work(request: int, due: float) -> None:
            nonlocal late
            try:
                with self._lock:
                    late += time.perf_counter() - due > _LATE_SECONDS
                if late > _MOST_LATE * count:
                    raise CaseError("run", self._explain_lateness(late, count, rate))
                self.send(request, due)
            finally:
                room.release()

        with self._open_threads(MOST_IN_FLIGHT) as submit:
            began = self.tally.began = time.perf_counter()
            for request, seconds in enumerate(draw_arrivals(rate, count)):
                time.sleep(max(began + seconds - time.perf_counter(), 0))
                room.acquire()
                if self._fatal:
                    break
                submit(work, request, began + seconds)

    def _explain_lateness(self, late: int, count: int, rate: float) -> str:
        is_full = self.most_in_flight >= MOST_IN_FLIGHT
        why = f"{MOST_IN_FLIGHT:,} were waiting for the server" if is_full else "this machine couldn't keep up"
        found = f"{late:,} of {count:,} requests went out over {1000 * _LATE_SECONDS:g} ms late, since {why}"
        advice = "lower `rate`" if is_full else "lower `rate`, or send from another machine than the server's"
        return f"{found}, so the load wasn't {rate:g} a second; {advice}"

    @contextlib.contextmanager
    def _open_threads(self, most: int) -> Iterator[_Submit]:
        """The first exception in any thread stops the others, and is raised at the end."""

        def guard(work: Callable[..., None], *args: object) -> None:
            try:
                work(*args)
            except BaseException as error:
                self._fatal = self._fatal or error

        with timing.keep_collections_short(), ThreadPoolExecutor(most) as pool:
            yield lambda *call: pool.submit(guard, *call)
        if self._fatal:
            raise self._fatal


def name_request(request: int) -> str:
    return f"timed request {request + 1:,}" if request >= 0 else "an untimed request"


def draw_arrivals(rate: float, count: int) -> Iterator[float]:
    """Yield the seconds of a Poisson process that has exactly its mean count. They are the same in every run."""
    chance, left = random.Random(0), 1.0
    for remaining in range(count, 0, -1):
        left *= chance.random() ** (1 / remaining)
        yield (1 - left) * count / rate


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _FILES_WANTED:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(_FILES_WANTED, hard) if hard >= 0 else _FILES_WANTED, hard))
