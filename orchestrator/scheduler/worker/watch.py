"""A watch counts how long a task has spent on each kind of stage, and on each step of a search."""

from orchestrator.execution.journal import Journal
from orchestrator.execution.stage_memory import Clock, Progress
from orchestrator.execution.task import Task

_STARTUP_SECONDS = 600  # Starting and importing don't count against a case, but can't last for ever.
_STUCK_SHARE = 0.25  # A step that has taken this share of the `timeout` is the cause of it.
# Once a step has hung, later ones get the most of: so many seconds, times the slowest step, and this share.
_LEAST_PATIENCE, _TIMES_THE_SLOWEST, _PATIENT_SHARE = 1, 20, 0.05


class Watch:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._spent: dict[tuple[Clock, int], float] = {}
        self._steps, self._in_step, self._slowest_step = 0, 0.0, 0.0

    def find_passed_limit(self, progress: Progress, journal: Journal, elapsed: float) -> float | None:
        clock, task = Clock(progress.clock), self._task
        limit = {Clock.START: _STARTUP_SECONDS, Clock.CASE: task.timeout, Clock.SETUP: task.setup_timeout}[clock]
        key = clock, progress.setups if clock == Clock.SETUP else 0
        self._spent[key] = self._spent.get(key, 0) + elapsed
        if (steps := journal.count_steps()) != self._steps:
            self._steps, self._in_step, self._slowest_step = steps, 0, max(self._slowest_step, self._in_step)
        elif clock == Clock.CASE and journal.is_in_a_step():
            self._in_step += elapsed
        if task.step_timeout and self._in_step > task.step_timeout:
            return task.step_timeout
        return limit if limit is not None and self._spent[key] > limit else None

    @property
    def is_stuck(self) -> bool:
        return self._in_step > min(_STUCK_SHARE * self._task.timeout, self._task.step_timeout or self._task.timeout)

    def choose_patience(self) -> float:
        """Return the seconds for each step while the search goes on in other workers."""
        timeout = self._task.timeout
        wanted = max(_LEAST_PATIENCE, _TIMES_THE_SLOWEST * self._slowest_step, _PATIENT_SHARE * timeout)
        return round(min(wanted, timeout), 1)
