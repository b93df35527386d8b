"""`orchestrator devices`."""

from pathlib import Path

from orchestrator.cli.terminal import show
from orchestrator.common.wording import to_one_line


def devices() -> None:
    """Show the runtimes and devices that work here, and why the rest don't."""
    from orchestrator.execution.inspection import DEVICES, Devices
    from orchestrator.execution.task import Task
    from orchestrator.runtimes.registry import RUNTIMES
    from orchestrator.session.worker_tasks import Workers

    # A key of its own gives each runtime its turn on whichever worker is free.
    tasks = [Task(name, {}, str(Path.cwd()), DEVICES, model_key=name) for name in RUNTIMES.names()]
    for task, findings in zip(tasks, Workers().perform(tasks), strict=True):
        if fault := findings.fault:
            state = "unavailable" if fault.reason == "unavailable" else "broken"
            show((f"{task.id:<13}", "bold"), (state, "yellow"), f": {to_one_line(fault.message, 400)}")
            continue
        found = Devices.model_validate(findings.payload)
        version = f"  (version {found.version})" if found.version else ""
        show((f"{task.id:<13}", "bold"), (", ".join(found.present), "green"), (version, "dim"))
        for device, why in found.absent.items():
            show((f"{'':<13}no {device}: {why}", "dim"))
