"""A served side's host is the worker, with the server that it has started. Later cases may share that server.

Only a worker can build or fetch a server's model, and its guardian already ends all that it leaves.
"""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.execution.hosting.host import Host
from orchestrator.execution.job import Job
from orchestrator.execution.on_host import runtime_calls
from orchestrator.plan.plans import SidePlan
from orchestrator.runtimes.base import Request, Runtime
from orchestrator.servers.base import ServedRuntime
from orchestrator.servers.process import ServerProcess
from orchestrator.system.fingerprint import hash_contents


class _Started(NamedTuple):
    process: ServerProcess
    made_of: tuple[object, ...]  # It serves only for as long as this stays the same.


_started: dict[str | None, _Started] = {}


def end_servers_but(needed: Iterable[str | None]) -> None:
    for server in _started.keys() - set(needed):
        _started.pop(server).process.end()


class ServerHost(Host):
    keeps_models = False  # Each case greets its server anew.

    def __init__(self, job: Job, side: SidePlan) -> None:
        super().__init__()
        self._job, self._server = job, side.server

    def require_available(self, kind: type[Runtime], device: str, options: Any) -> None:
        assert issubclass(kind, ServedRuntime)
        kind.require_startable(options, Path(self._job.task.folder))

    def open(
        self, kind: type[Runtime], request: Request, files: Iterable[Path], *, once: bool = False
    ) -> runtime_calls.Opened:
        assert issubclass(kind, ServedRuntime)
        end_servers_but(side.server for side in self._job.plan.sides)
        options = request.options
        process = self._find_or_start(kind, request) if options.start else None
        if process:
            process.wait_until_ready(options, kind.build_ready_query(options))
            request = dataclasses.replace(request, options=process.fill_in(options))
        runtime = kind(request)
        if process:
            runtime.link.on_break = process.explain_break
            self._job.on_close.append(process.require_running)
        runtime.facts["url"], self.server = options.url, runtime.facts
        return runtime_calls.Opened(runtime, process.load_ms if process else 0, None)

    def _find_or_start(self, kind: type[ServedRuntime], request: Request) -> ServerProcess:
        made_of = request.folder, request.model, request.model and hash_contents(request.model)
        self._job.enter("waiting for the server to be ready", "load", self._job.role)
        known = _started.get(self._server)
        if not (known and known.made_of == made_of and known.process.is_running):
            end_servers_but(_started.keys() - {self._server})
            ready = kind.build_ready_query(request.options)
            _started[self._server] = _Started(
                ServerProcess(request.options, request.model, request.folder, ready), made_of
            )
        return _started[self._server].process
