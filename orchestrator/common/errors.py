"""Define the ways in which things go wrong without a bug of ours."""

import errno
import importlib
import re
import sys
from typing import Any, Literal

from orchestrator.common.masking import mask

Reason = Literal["crash", "timeout", "memory", "unavailable", "load", "run", "data", "interrupted"]


class UsageError(ValueError):
    """The suite or the command is invalid, so nothing runs (exit 2)."""

    def __str__(self) -> str:
        return mask(super().__str__())  # Python itself prints it, for a caller of the API.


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
    """Data can't be read, or doesn't fit where it is used."""

    def __init__(self, message: str) -> None:
        super().__init__("data", message)


class UnavailableError(CaseError):
    """This machine lacks what another one may have. It may skip a case, so a mistake must never raise it."""

    def __init__(self, message: str) -> None:
        super().__init__("unavailable", message)


class ReportedError(Exception):
    """Someone else's code raised in another process. The text is what `describe` made of it there."""


class TapeEndedError(BaseException):
    """A reference whose kept outputs have served so far is needed after all. An Exception might be suppressed."""


class StaleWorkerError(Exception):
    """Code that this worker has imported may hold an earlier version of a file, so the task needs a fresh worker."""


def import_library(module: str) -> Any:
    """Import a module that comes with an extra, in a package of the same name."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if not is_absent(module, error):
            raise CaseError("load", f"{package} is installed, but can't be imported: {describe(error)}") from error
        raise UnavailableError(f"{package} is not installed: pip install {package}") from None


def is_absent(module: str, error: Exception) -> bool:
    """Tell a module that isn't installed from a broken one, which `if_unavailable` must not excuse."""
    if not (isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")):
        return False
    parent = sys.modules.get(str(error.name).rpartition(".")[0])
    return getattr(parent, "__file__", None) is None  # A namespace, such as `google`, is no part of an install.


_SHORTAGES = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk is full",
    errno.EMFILE: "too many files are open; raise the limit with `ulimit -n`",
    errno.ENFILE: "too many files are open on this machine",
    errno.ENOMEM: "there is not enough memory",
}
# numpy and native libraries tell of a full disk only in words.
_SHORT_WRITE = re.compile(r"^\d+ requested and \d+ written$|No space left on device")


def find_shortage(error: BaseException | None) -> str | None:
    """Say what the machine ran out of, if that caused the error. The file at hand is then not to blame."""
    if error is None:
        return None
    own = _SHORTAGES.get(error.errno or 0) if isinstance(error, OSError) else None
    own = own or (_SHORTAGES[errno.ENOSPC] if _SHORT_WRITE.search(str(error)) else None)
    return own or find_shortage(error.__cause__ or error.__context__)


def describe(error: BaseException) -> str:
    """Turn someone else's exception into a message."""
    text = str(error).strip()
    if isinstance(error, ReportedError):
        return text
    if isinstance(error, ModuleNotFoundError):
        text += "; install the package that provides it"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
