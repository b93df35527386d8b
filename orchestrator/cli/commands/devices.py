from pathlib import Path

from orchestrator.cli.terminal import show
from orchestrator.common.wording import to_one_line


def devices() -> None:
    """Show the runtimes and devices that work here, and why the rest don't."""
    from orchestrator.execution.inspection import ListDevices
    from orchestrator.execution.task import Task
    from orchestrator.runtimes.registry import RUNTIMES
    from orchestrator.scheduler.pool import open_local_pool

    # A key of its own gives each runtime its turn on whichever worker is free.
    orders = [(ListDevices(name), Task(name, {}, str(Path.cwd()), model_key=name)) for name in RUNTIMES.names()]
    with open_local_pool() as pool:
        outcomes = pool.perform_all(orders)
    for name, outcome in zip(RUNTIMES.names(), outcomes, strict=True):
        if fault := outcome.findings.fault:
            state = "unavailable" if fault.reason == "unavailable" else "broken"
            show((f"{name:<13}", "bold"), (state, "yellow"), f": {to_one_line(fault.message, 400)}")
            continue
        found = outcome.read_result()
        version = f"  (version {found.version})" if found.version else ""
        show((f"{name:<13}", "bold"), (", ".join(found.present), "green"), (version, "dim"))
        for device, why in found.absent.items():
            show((f"{'':<13}no {device}: {why}", "dim"))
