"""Tells early that a YAML file has too many nodes: counting them in C is ten times as quick as building them."""

import contextlib
import io
import re
import time

import yaml

_PATIENCE_SECONDS = 5
_MAY_START_A_COLLECTION = re.compile(rb"[\[{:?]|-(?![\d.])")
_EVENTS_AROUND_A_DOCUMENT = 4


class _ImpatientStream(io.BytesIO):
    """Deep nesting slows libyaml to a crawl, and only the builder can refuse that."""

    def __init__(self, raw: bytes) -> None:
        super().__init__(raw)
        self._deadline = time.thread_time() + _PATIENCE_SECONDS

    def read(self, size: int | None = -1) -> bytes:
        if time.thread_time() > self._deadline:
            raise TimeoutError
        return super().read(size)


def surely_has_more_nodes(raw: bytes, limit: int) -> bool:
    """False where only building them can tell."""
    if len(raw) < limit or raw.count(b",") + raw.count(b"\n") < limit // 2 or not yaml.__with_libyaml__:
        return False
    with contextlib.suppress(yaml.YAMLError, TimeoutError):
        events: int = yaml.CSafeLoader(_ImpatientStream(raw)).raw_parse()
        # A collection is one node, and two events. The dashes before a further document make up for its events.
        most_collections = _MAY_START_A_COLLECTION.subn(b"", raw)[1]
        return events - _EVENTS_AROUND_A_DOCUMENT - most_collections > limit
    return False
