"""The ways in which things go wrong without it being a bug of ours."""

from typing import Literal

Reason = Literal["crash", "timeout", "memory", "unavailable", "load", "run", "data", "interrupted"]


class UsageError(ValueError):
    """The suite or the command is invalid, so nothing runs (exit 2)."""


class NothingSelectedError(Exception):
    """There is no case to work on (exit 4)."""


class OutputError(OSError):
    """The reports can't be written (exit 3)."""


class CaseError(Exception):
    """One case can't be judged."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class DataError(CaseError, ValueError):
    """Data that can't be read, or doesn't fit where it is used."""

    def __init__(self, message: str) -> None:
        super().__init__("data", message)


class UnavailableError(CaseError):
    """The runtime or the device is absent from this machine."""

    def __init__(self, message: str) -> None:
        super().__init__("unavailable", message)


def describe(error: BaseException) -> str:
    """Someone else's exception, as a message."""
    text = str(error).strip()
    if isinstance(error, ModuleNotFoundError):
        text += "; install the package that provides it"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
