"""These functions handle a runtime wherever it runs. Each takes and gives plain data, or a held object."""

import dataclasses
import os
import platform
import sys
import time
from pathlib import Path
from typing import Any

from orchestrator import user_code
from orchestrator.common.notices import Notice
from orchestrator.runtimes.base import Request, Runtime
from orchestrator.runtimes.decoding.parts_runtime import PartsRuntime
from orchestrator.system.fingerprint import ABSENT, Fingerprint
from orchestrator.system.machine import describe_machine, find_core_quota


@dataclasses.dataclass
class Opened:
    runtime: Runtime
    load_ms: float
    version: str | None


def require_installed(kind: type[Runtime]) -> None:
    kind.framework()


def require_available(kind: type[Runtime], device: str, options: Any) -> None:
    require_installed(kind)
    kind.require_device(device, options)


def open_runtime(kind: type[Runtime], request: Request) -> Opened:
    user_code.mark_as_a_side(request.model)
    # Left to itself, a framework would start a thread for each core of a container's host.
    request = dataclasses.replace(request, threads=request.threads or find_core_quota())
    started = time.perf_counter()
    runtime = kind(request)
    return Opened(runtime, 1000 * (time.perf_counter() - started), runtime.version())


def join_parts(request: Request, parts: dict[str, Runtime]) -> Runtime:
    return PartsRuntime(request, parts)


def read_traits(runtime: Runtime) -> dict[str, Any]:
    """Return the attributes that a runtime may set as it loads its model."""
    of_the_model = "signature", "output_names", "has_an_encoder", "keeps_state", "takes_only_tokens", "dtype_advice"
    of_the_device = "device", "precision", "widens_float16", "times_overhead"
    return {name: getattr(runtime, name) for name in (*of_the_model, *of_the_device)}


def take_warnings(runtime: Runtime) -> list[str | Notice]:
    taken, runtime.warnings[:] = list(runtime.warnings), []
    return [each if isinstance(each, Notice) else str(each) for each in taken]


def put_python_on_path() -> None:
    """Without this, a command's `python` would be another one, with other packages."""
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"


def get_interpreter() -> str:
    return sys.executable


def describe_environment(packages: list[str]) -> dict[str, str]:
    """Describe this machine, with the versions of these packages."""
    versions = Fingerprint.take((), packages).libraries
    listed = ", ".join(f"{name}=={version}" for name, version in versions.items() if version != ABSENT)
    return {"host": platform.node(), **describe_machine()} | ({"packages": listed} if listed else {})
