"""What the controls add to the shipped `bert` suite: the time spent in them, against the rest of the same cases."""

import statistics
import tempfile
import time

from orchestrator import verdict
from orchestrator.execution.checking.controls import Controls
from orchestrator.execution.stage_memory import STAGE_MEMORY_BYTES, StageMemory
from orchestrator.receipts.watch import Unwatched
from orchestrator.scheduler.tasks import build_task
from orchestrator.scheduler.worker.loop import perform
from orchestrator.suite.loader import load_suite

from timing import print_table

ROUNDS = 5
spent = []


def timed(method):
    def call(*args):
        start = time.perf_counter()
        result = method(*args)
        result = result and list(result)  # `notices` does its work as it is read.
        spent.append(time.perf_counter() - start)
        return result

    return call


def run_once(cases, stages):
    """Return the seconds in the controls, and those outside them."""
    spent.clear()
    findings = [perform(build_task(case), stages, Unwatched()) for case in cases]
    assert all(verdict.weigh(each).status == "passed" for each in findings)
    return sum(spent), sum(each.seconds for each in findings) - sum(spent)


def main():
    Controls.update, Controls.find_doubts = timed(Controls.update), timed(Controls.find_doubts)
    cases = load_suite("bert", {}).cases
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(bytes(STAGE_MEMORY_BYTES))
        rounds = [run_once(cases, StageMemory(file.fileno())) for _ in range(ROUNDS)]
    controls, rest = map(statistics.median, zip(*rounds, strict=True))
    print_table(["controls, s", "the rest, s", "added"], [[f"{controls:.3f}", f"{rest:.2f}", f"{controls / rest:.1%}"]])


if __name__ == "__main__":
    main()
