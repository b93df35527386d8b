"""A host is the process in which a side's model runs."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from orchestrator import user_code
from orchestrator.common.dtypes import Values
from orchestrator.execution.on_host import runtime_calls
from orchestrator.runtimes.base import Request, Runtime
from orchestrator.user_code.scope import Account

Args = TypeVarTuple("Args")
Result = TypeVar("Result")


class Host:
    """This host is the worker itself. `FarHost` does the same somewhere else."""

    is_alive = True
    keeps_models = True  # What it has loaded may serve later cases.

    def __init__(self) -> None:
        self.facts: dict[str, str] = {}  # They go into the results.
        self.server: dict[str, str] = {}  # So do these, of a server that answers in its place.

    def call(self, function: Callable[[*Args], Result], *args: *Args) -> Result:
        """Call one of the package's functions, on plain data and on what the host holds. It must give plain data."""
        return function(*args)

    def hold(self, function: Callable[[*Args], Result], *args: *Args) -> Result:
        """Call a function whose result stays with the host. That can only be called, or passed to `call` and `hold`."""
        return function(*args)

    def require_available(self, kind: type[Runtime], device: str, options: Any) -> None:
        runtime_calls.require_available(kind, device, options)

    def open(
        self, kind: type[Runtime], request: Request, files: Iterable[Path], *, once: bool = False
    ) -> runtime_calls.Opened:
        """Load a model. `files` are all that it may read. With `once`, they won't be needed again."""
        return runtime_calls.open_runtime(kind, request)

    def join_parts(self, request: Request, parts: dict[str, Runtime]) -> Runtime:
        """Make one model of the parts that it has loaded."""
        return runtime_calls.join_parts(request, parts)

    def read_imports(self, code: str) -> Account:
        return self.call(user_code.describe_imports, self.get_place(code))

    def receive_outputs(self, outputs: Values) -> Values:
        """Read what a runtime's `infer` has returned at the host."""
        return outputs

    def get_place(self, path: str) -> str:
        """Return where the host has a file."""
        return path


HERE = Host()
