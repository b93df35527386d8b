"""A delegate of LiteRT is loaded here, and one that this machine lacks is told from one that would work nowhere."""

import ctypes
from pathlib import Path
from typing import Any

from orchestrator.common.errors import CaseError, UnavailableError
from orchestrator.common.wording import listing
from orchestrator.runtimes import libraries

# The libraries that vendors install where the system's loader finds them.
_KNOWN = (
    *("libedgetpu", "libQnnTFLiteDelegate", "libhexagon_delegate", "libarmnnDelegate", "libethosu_delegate"),
    *("libvx_delegate", "libneutron_delegate", "libtidl_tfl_delegate", "libteflon", "libtensorflowlite_gpu_delegate"),
)
_NOT_FOUND = "cannot open shared object file", "no such file"


def _require_plausible(delegate: str) -> None:
    """Refuse a misspelt library. Only a known name, or a folder that this machine lacks, shows that it is absent."""
    path = Path(delegate)
    if path.name.partition(".")[0] not in _KNOWN and not (path.is_absolute() and not path.parent.exists()):
        advice = f"if only other machines have it, give its full path there; known names: {listing(_KNOWN, 20)}"
        raise CaseError("load", f"no delegate {delegate!r} is found; {advice}")


def load_delegate(lite: Any, options: Any, folder: Path) -> Any:
    is_absolute = Path(options.delegate).is_absolute()
    library = options.delegate if is_absolute else libraries.locate_library(options.delegate, folder)
    _require_to_open(library)
    try:
        return lite.load_delegate(library, options.delegate_options)
    except ValueError as error:
        if options.delegate_options and _can_start_plainly(lite, library):
            raise CaseError("load", f"the delegate refuses its `delegate_options`: {error}") from None
        raise UnavailableError(f"the delegate can't start: {error}") from None


def _require_to_open(library: str) -> None:
    try:
        opened = ctypes.CDLL(library)
    except OSError as error:
        if not any(words in str(error) for words in _NOT_FOUND):
            raise CaseError("load", f"the delegate can't be loaded: {error}") from None
        if library in str(error):  # Otherwise it is there, and a driver's library isn't.
            _require_plausible(library)
        raise UnavailableError(f"the delegate can't be loaded: {error}") from None
    if not hasattr(opened, "tflite_plugin_create_delegate"):
        raise CaseError("load", f"{library} is no delegate: it has no tflite_plugin_create_delegate")


def _can_start_plainly(lite: Any, library: str) -> bool:
    try:
        lite.load_delegate(library)
    except ValueError:
        return False
    return True
