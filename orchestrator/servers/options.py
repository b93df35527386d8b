"""Define the options of the runtimes that reach a server."""

import json
import urllib.parse
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, field_validator, model_validator

from orchestrator.plugins import Options
from orchestrator.specs.fields import ONE_OR_MORE, Positive, refuse_map
from orchestrator.specs.tensor_specs import Text

PORT, MODEL = "{port}", "{model}"
_MADE_BY_US = "prompt", "messages", "input", "stream"


def _refuse_one_line(words: Any) -> Any:
    if isinstance(words, str):
        raise ValueError(f'`start` is a list, with an item for each argument: [llama-server, --port, "{PORT}"]')
    return words


_Command = Annotated[list[Annotated[Text, refuse_map(PORT)]], Field(min_length=1), BeforeValidator(_refuse_one_line)]
_TextOrNothing = Annotated[Text, AfterValidator(str.strip)]  # So that a variable can be left empty.


class ServerOptions(Options):
    url: str = Field(description="Where the server listens.")
    name: _TextOrNothing = Field("", description="The served model.")
    start: _Command | None = Field(None, description="The command that starts the server, with {model} and {port}.")
    api_key: _TextOrNothing = Field("", description="It is sent as a bearer token, and shown nowhere.")
    reply_timeout: Annotated[Positive, Field(le=10**6)] = Field(120, description="The seconds that a reply may take.")
    max_reply: ByteSize | None = Field(None, description="The size that a reply may have, such as 1GiB.")

    @field_validator("url")
    @classmethod
    def _require_address(cls, url: str) -> str:
        url = url.strip().rstrip("/")
        parts = urllib.parse.urlsplit(url.replace(PORT, "1"))
        if parts.scheme not in ("http", "https") or not parts.hostname or not url.isprintable() or " " in url:
            raise ValueError("`url` must be an address that starts with http:// or https://")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("`url` takes no password and nothing after a `?`; a key goes in `api_key`")
        try:
            _ = parts.port, parts.hostname.encode("idna")
        except ValueError:
            raise ValueError(f"`url` needs a host's name, and as its port a number or {PORT}") from None
        return url

    @field_validator("api_key")
    @classmethod
    def _require_plain_key(cls, key: str) -> str:
        if not (key.isascii() and key.isprintable()):
            raise ValueError("`api_key` must be one line of ASCII")
        return key

    @model_validator(mode="after")
    def _require_one_port(self) -> Self:
        if (PORT in self.url) != any(PORT in word for word in self.start or ()):
            raise ValueError(f"{PORT} is a free port that we choose, so it must be both in `start` and in `url`")
        return self


class OpenAiOptions(ServerOptions):
    body: dict[str, Any] = Field({}, description="Further fields of each request. A null leaves one of ours out.")

    @field_validator("body")
    @classmethod
    def _require_other_fields(cls, body: dict[str, Any]) -> dict[str, Any]:
        if taken := [name for name in _MADE_BY_US if name in body]:
            raise ValueError(f"`body` can't set {taken[0]!r}, which comes from the case")
        if body.get("n") not in (None, 1):
            raise ValueError("one answer to each prompt is judged, so `n` must be 1")
        try:
            json.dumps(body, allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError("`body` must hold only what JSON can") from None
        return body


class KServeOptions(ServerOptions):
    name: Annotated[Text, Field(min_length=1)] = Field(description="The served model, or NAME/versions/NUMBER.")
    outputs: Annotated[list[Text], Field(min_length=1), ONE_OR_MORE] | None = Field(
        None, description="The outputs to ask for. By default, all that the server declares."
    )
