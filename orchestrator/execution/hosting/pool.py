"""The far ends that a worker keeps, the latest used last."""

import contextlib
from typing import TYPE_CHECKING

from orchestrator.execution.hosting.host import HERE, Host
from orchestrator.execution.job import Job
from orchestrator.plan.environment_keys import EnvironmentSpec

if TYPE_CHECKING:
    from orchestrator.execution.hosting.far_host import FarHost

_MOST_HOSTS = 8
_hosts: dict[tuple[str, str | None, str], "FarHost"] = {}


def host_for(job: Job, spec: EnvironmentSpec | None) -> Host:
    if spec is None:
        return HERE
    # Most workers never need these.
    from orchestrator.execution.hosting.far_host import FarHost
    from orchestrator.far import packages
    from orchestrator.far.link import EndedError

    with job.setting_up("making its environment", "load"):
        python = packages.python_with(spec.packages, spec.python) if spec.packages else None
    key = spec.model_dump_json(), python, job.task.folder
    if host := _hosts.pop(key, None):
        with contextlib.suppress(EndedError):  # It went between two cases, which costs neither.
            host.begin(job)
    if host is None or not host.is_alive:
        while len(_hosts) >= _MOST_HOSTS:
            _hosts.pop(next(iter(_hosts))).link.close()
        with job.setting_up("starting its environment", "load"):
            host = FarHost(job, spec, python)
            host.begin(job)
    _hosts[key] = host
    return host


def cut_all() -> None:
    for host in _hosts.values():
        host.link.cut()
