"""`orchestrator devices`."""

from pathlib import Path

from orchestrator.cli.terminal import show
from orchestrator.wording import one_line


def devices() -> None:
    """Show the runtimes and devices that work here, and why the rest don't."""
    from orchestrator.execution.inspection import DEVICES
    from orchestrator.execution.task import Task
    from orchestrator.runtimes.base import RUNTIMES
    from orchestrator.session.errands import perform

    # A `model` of its own gives each runtime its turn on whichever worker is free.
    tasks = [Task(name, {"model": f'"{name}"'}, str(Path.cwd()), handler=DEVICES) for name in RUNTIMES.names()]
    for task, outcome in zip(tasks, perform(tasks), strict=True):
        found = outcome.payload
        if found is None:
            show((f"{task.id:<13}", "bold"), ("unavailable", "yellow"), f": {one_line(outcome.result.message, 400)}")
            continue
        version = f"  (version {found['version']})" if found["version"] else ""
        show((f"{task.id:<13}", "bold"), (", ".join(found["devices"]), "green"), (version, "dim"))
        for device, why in found["absent"].items():
            show((f"{'':<13}no {device}: {why}", "dim"))
