import math
import os
from pathlib import Path

import psutil
from echo_work import Echo

from orchestrator.execution.task import Task
from orchestrator.scheduler.pool import open_local_pool
from orchestrator.scheduler.worker import process
from orchestrator.scheduler.worker.process import start_guardian


def test_workers_outlast_rounds_and_end_with_the_pool(monkeypatch):
    monkeypatch.setattr(process, "start_guardian", start_guardian)  # A forked worker would not see this path.
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "support"), prepend=os.pathsep)
    tasks = [Task(name, {}, str(Path.cwd()), devices=["cpu"], model_key=name) for name in "ab"]
    with open_local_pool(jobs=1) as pool:
        rounds = [pool.perform_all([(Echo(task.id), task) for task in tasks]) for _ in range(2)]
        results = [outcome.read_result() for outcomes in rounds for outcome in outcomes]
        worker = results[0][0]
        assert results == [(worker, "a", 0), (worker, "b", 0)] * 2
        assert pool.perform(Echo("\udcff", -math.inf), tasks[0]).read_result() == (worker, "\udcff", -math.inf)

        assert pool.perform(Echo(crashes=True), tasks[0]).findings.fault.reason == "crash"
        successor = pool.perform_all([(Echo(), tasks[0])])[0].read_result()[0]
        assert successor != worker
    assert not psutil.pid_exists(successor)
