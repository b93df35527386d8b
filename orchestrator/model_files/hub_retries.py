"""A request that a busy hub refuses is made again. The hub's client does that for only some of its requests."""

import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_PAUSES_SECONDS = (1, 2, 4, 8, 8)
_last_request_gave_up = False


def retry_while_busy(request: Callable[[], T]) -> T:
    """Make a request. After one has been given up, the next gets one more try, so that an outage ends a run soon."""
    global _last_request_gave_up
    pauses = list(_PAUSES_SECONDS[:1] if _last_request_gave_up else _PAUSES_SECONDS)
    _last_request_gave_up = False
    deadline = time.monotonic() + sum(_PAUSES_SECONDS)  # The client's own tries count.
    while True:
        try:
            return request()
        except Exception as error:
            if not is_busy(error):
                raise
            if not pauses or time.monotonic() > deadline:
                _last_request_gave_up = True
                raise
            time.sleep(max(pauses.pop(0), _read_asked_pause(_find_response(error))))


def is_busy(error: BaseException) -> bool:
    status = find_status(error) or 0
    return status == 429 or status >= 500


def find_status(error: BaseException) -> int | None:
    response = _find_response(error)
    return None if response is None else int(response.status_code)


def _find_response(error: BaseException | None) -> Any:
    if error is None:
        return None
    response = getattr(error, "response", None)
    return _find_response(error.__cause__) if response is None else response


def _read_asked_pause(response: Any) -> int:
    """Return the seconds that `Retry-After` asks for, or those until a spent rate limit starts afresh."""
    spent = re.search(r"\br=0;\s*t=(\d+)", response.headers.get("RateLimit", ""))
    asked = spent[1] if spent else response.headers.get("Retry-After", "")
    return int(asked) if asked.isdecimal() else 0
