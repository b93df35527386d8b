"""A link carries requests to one server. It holds each reply to a size and a time, and follows no redirect."""

import collections
import contextlib
import html.parser
import ipaddress
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import httpx
import httpx_sse
from pydantic import BaseModel, ValidationError

from orchestrator.common.errors import CaseError, find_shortage
from orchestrator.common.wording import to_one_line
from orchestrator.servers.options import ServerOptions
from orchestrator.servers.queries import Query, RequestError, SilenceError

Shape = TypeVar("Shape", bound=BaseModel)
_CONNECT_SECONDS = 10
_IDLE_SECONDS = 1  # Servers close an idle connection after a few, and a request that meets that is lost.
_BYTES_QUOTED, _LONGEST_QUOTE = 2**16, 400
_ADVICE = {401: "see `api_key`", 403: "see `api_key`", 404: "see `url` and `name`"}


class Received(NamedTuple):
    content: bytes
    headers: Mapping[str, str]


class Link:
    """Threads may share it."""

    def __init__(self, options: ServerOptions) -> None:
        self.url, self._key, self._seconds = options.url, options.api_key, options.reply_timeout
        self._most_bytes = options.max_reply
        self._headers = {"Accept-Encoding": "identity"} | (
            {"Authorization": f"Bearer {self._key}"} if self._key else {}
        )
        self._certificates = httpx.create_ssl_context()
        # Each request in flight has a client of its own, since one pool's cost grows with its connections.
        self._idle: collections.deque[httpx.Client] = collections.deque()
        self.on_break: Callable[[], None] = lambda: None  # It may raise a better reason for a broken connection.

    def _make_client(self) -> httpx.Client:
        return httpx.Client(
            headers=self._headers,
            verify=self._certificates,
            timeout=httpx.Timeout(self._seconds, connect=min(self._seconds, _CONNECT_SECONDS)),
            limits=httpx.Limits(keepalive_expiry=_IDLE_SECONDS),
            trust_env=not _is_this_machine(httpx.URL(self.url).host),  # A proxy would get the key and the prompts.
        )

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def fetch(self, query: Query) -> Received:
        with self.open(query) as response:
            return Received(response.read(), response.headers)

    @contextlib.contextmanager
    def open(self, query: Query) -> Iterator[httpx.Response]:
        """Yield a reply of status 200, still to be read. A `RequestError` in the block gets the address too."""
        try:
            client = self._idle.pop()
        except IndexError:
            client = self._make_client()
        method, deadline, has_begun = "GET" if query.body is None else "POST", time.monotonic() + self._seconds, False
        try:
            with client.stream(method, self.url + query.path, content=query.body, headers=query.headers) as response:
                has_begun, response.encoding = True, "utf-8"  # Events and JSON have no other.
                response.stream = _Bounded(response.stream, self._most_bytes or query.most_bytes, deadline)
                _require_success(response)
                yield response
        except RequestError as error:
            raise self.name_error(query, error) from None
        except httpx.HTTPError as error:
            raise self._explain_break(query, error, has_begun=has_begun) from None
        finally:
            self._idle.append(client)

    def name_error(self, query: Query, error: RequestError) -> RequestError:
        words = str(error).replace(f"Bearer {self._key}", "Bearer …") if self._key else str(error)
        advice = f"; {query.if_refused}" if query.if_refused and error.status else ""
        return type(error)(f"{self.url}{query.path} {words}{advice}", error.status)

    def _explain_break(self, query: Query, error: httpx.HTTPError, *, has_begun: bool) -> CaseError:
        if shortage := find_shortage(error):
            return CaseError("run", shortage)
        self.on_break()
        if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout):
            words = f"gave {'no whole' if has_begun else 'no'} reply in {self._seconds:g} s; see `reply_timeout`"
        else:
            words = f"{'broke off its reply' if has_begun else 'gave no reply'}: {error or type(error).__name__}"
        is_silent = not (has_begun or _is_caused_by(error, ssl.SSLError))
        return self.name_error(query, (SilenceError if is_silent else RequestError)(words))


class _Bounded(httpx.SyncByteStream):
    def __init__(self, stream: object, most_bytes: int, deadline: float) -> None:
        assert isinstance(stream, httpx.SyncByteStream)
        self._stream, self._most_bytes, self._deadline = stream, most_bytes, deadline

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for piece in self._stream:
            if (size := size + len(piece)) > self._most_bytes:
                limit = f"{self._most_bytes:,} bytes (see `max_reply`)"
                raise RequestError(f"sent a reply that goes on past {limit}, with: {quote(piece)}")
            if time.monotonic() > self._deadline:
                raise RequestError(f"sent a reply that goes on past `reply_timeout`, with: {quote(piece)}")
            yield piece

    def close(self) -> None:
        self._stream.close()


def _require_success(response: httpx.Response) -> None:
    status = response.status_code
    if response.headers.get("Content-Encoding", "identity") != "identity":  # Unpacked, it could have any size.
        raise RequestError(f"answered {status} in a compressed form, which wasn't asked for", status)
    if status == httpx.codes.OK:
        return
    if response.has_redirect_location:
        target = to_one_line(response.headers["Location"])
        raise RequestError(f"answered {status}, a redirect to {target}, which isn't followed; see `url`", status)
    start = bytearray()
    with contextlib.suppress(RequestError, httpx.HTTPError):  # Its status says more than how it ends.
        for piece in response.iter_bytes():
            start += piece
            if len(start) >= _BYTES_QUOTED:
                break
    advice = f"; {_ADVICE[status]}" if status in _ADVICE else ""
    raise RequestError(f"answered {status} {to_one_line(response.reason_phrase)}: {quote(start)}{advice}", status)


def read_events(response: httpx.Response) -> Iterator[httpx_sse.ServerSentEvent] | None:
    """Return None if the reply is no stream of events."""
    is_a_stream = "text/event-stream" in response.headers.get("Content-Type", "")
    return httpx_sse.EventSource(response).iter_sse() if is_a_stream else None


def parse(shape: type[Shape], content: bytes | str) -> Shape:
    try:
        return shape.model_validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        what = "isn't JSON" if first["type"] == "json_invalid" else f"has no valid {place or 'object'}"
        raise RequestError(f"sent a reply that {what}: {quote(content)}") from None


def quote(content: bytes | bytearray | str) -> str:
    """Return a server's own words on one line, without a page's markup."""
    start = content[:_BYTES_QUOTED]
    text = start if isinstance(start, str) else start.decode(errors="replace")
    if text.lstrip().startswith("<"):
        page = _PageText()
        with contextlib.suppress(AssertionError):  # That is how it refuses some markup.
            page.feed(text)
        text = " ".join(page.parts).strip() or text
    return to_one_line(text, _LONGEST_QUOTE) or "nothing"


class _PageText(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []

    def handle_data(self, data: str) -> None:
        if self.cdata_elem not in ("script", "style"):
            self.parts.append(data)


def _is_this_machine(host: str) -> bool:
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost"


def _is_caused_by(error: BaseException | None, kind: type[BaseException]) -> bool:
    return error is not None and (isinstance(error, kind) or _is_caused_by(error.__cause__ or error.__context__, kind))
