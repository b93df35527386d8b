"""Let code that runs at a far end have the worker do what needs more than numpy, such as parse an ONNX graph."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}  # All that a far end may ask of a worker.
ask_worker: Callable[[str, tuple[Any, ...]], Any] | None = None  # A far end sets this.


def runs_in_worker(function: Function) -> Function:
    """Make a function run in the worker. It takes and gives plain data; a `Path` is a file that was sent."""
    name = f"{function.__module__}:{function.__name__}"
    FUNCTIONS[name] = function

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return ask_worker(name, args) if ask_worker else function(*args)

    return cast("Function", call)


def is_at_far_end() -> bool:
    return ask_worker is not None
