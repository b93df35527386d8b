"""A worker keeps its far ends for later cases, the latest used last."""

import contextlib
import sys
import time
from typing import TYPE_CHECKING

from orchestrator.common.errors import CaseError
from orchestrator.execution.hosting.host import HERE, Host
from orchestrator.execution.job import Job
from orchestrator.plan.plans import SidePlan
from orchestrator.plan.side_keys import EnvironmentSpec

if TYPE_CHECKING:
    from orchestrator.execution.hosting.far_host import FarHost

_MOST_HOSTS = 8
_SLOW_FAILURE_SECONDS = 5
_REASONS_NOT_TO_START = "unavailable", "load", "timeout"
_hosts: dict[tuple[str | None, ...], "FarHost"] = {}
# Failures are kept, so that a thousand cases don't each ask the index, or wait for a board.
_failures: dict[tuple[str, str], CaseError] = {}


def find_host(job: Job, spec: EnvironmentSpec | None) -> Host:
    if spec is None:
        return HERE
    stated, started = (spec.model_dump_json(), job.task.folder), time.monotonic()
    if stated in _failures:
        raise _failures[stated].with_traceback(None)
    try:
        return _find_far_host(job, spec)
    except CaseError as error:
        is_lasting = (spec.packages and not spec.launch) or time.monotonic() - started > _SLOW_FAILURE_SECONDS
        if is_lasting and error.reason in _REASONS_NOT_TO_START:
            _failures[stated] = error
        raise


def find_server_host(job: Job, side: SidePlan) -> Host:
    from orchestrator.execution.hosting.server_host import ServerHost  # Most workers never need it.

    return ServerHost(job, side)


def end_servers() -> None:
    if hosts := sys.modules.get("orchestrator.execution.hosting.server_host"):
        hosts.end_servers_but(())


def _find_far_host(job: Job, spec: EnvironmentSpec) -> Host:
    # Most workers never need these imports.
    from orchestrator.environments import packages
    from orchestrator.environments.link import EndedError
    from orchestrator.execution.hosting.far_host import FarHost

    with job.setting_up("making its environment", "load"):
        python = packages.make_environment(spec.packages, spec.python) if spec.packages else None
    # What another case sent must not stand in for what this one's `files` forgot, nor hide what they bring.
    key = spec.model_dump_json(), python, job.task.folder, job.task.plan.get("files") if spec.launch else None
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
