"""The process in which a side's model runs."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from orchestrator.execution.on_host import runtime_calls
from orchestrator.runtimes.base import Request, Runtime
from orchestrator.user_code.scope import Account

Args = TypeVarTuple("Args")
Result = TypeVar("Result")


class Host:
    """The worker itself. `FarHost` does the same somewhere else."""

    is_alive = True

    def __init__(self) -> None:
        self.facts: dict[str, str] = {}  # For the record.

    def call(self, function: Callable[[*Args], Result], *args: *Args) -> Result:
        """One of the package's own functions, on plain data and on what the host holds. It must give plain data."""
        return function(*args)

    def hold(self, function: Callable[[*Args], Result], *args: *Args) -> Result:
        """Likewise, for a result that stays with the host. It can only be called, or passed to `call` and `hold`."""
        return function(*args)

    def require_available(self, kind: type[Runtime], device: str, options: Any) -> None:
        runtime_calls.require_available(kind, device, options)

    def open(
        self, kind: type[Runtime], request: Request, files: Iterable[Path], *, once: bool = False
    ) -> runtime_calls.Opened:
        """`files` are all that it may read. With `once`, they won't be needed again."""
        return runtime_calls.opened(kind, request)

    def require_sent(self, account: Account) -> None:
        """Code that misses its checkout there would get whatever is installed in its place."""

    def place_of(self, path: str) -> str:
        """Where the host has that file."""
        return path


HERE = Host()
