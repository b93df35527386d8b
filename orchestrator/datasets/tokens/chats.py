"""A chat is a list of messages. The checkpoint's own template turns it into the text that the model continues."""

import ast
import functools
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from orchestrator.common.errors import DataError, describe
from orchestrator.common.wording import listing
from orchestrator.datasets.tokens.vocabulary import SETTINGS, Vocabulary, read_token
from orchestrator.tensors.files.text_files import read_pieces

Chat = list[dict[str, Any]]
_TEMPLATE = "chat_template.jinja"
_READY_FOR_AN_ANSWER = {"add_generation_prompt": True, "tools": None, "documents": None}
_STARTS_LIKE_JSON = re.compile(r"""\s*[\[{][\s\[{]*(["'])\w+\1\s*:""")
_KEY = re.compile(r"""["'](\w+)["']\s*:""")


def is_written_out(text: str) -> bool:
    """Tell whether a text is a chat, ShareGPT's kind included, as a table with no cell for a list holds one."""
    keys = set(_KEY.findall(text)) if _STARTS_LIKE_JSON.match(text) else set()
    is_a_list = text.lstrip().startswith("[")
    return keys >= {"role", "content"} or (is_a_list and ("role" in keys or keys >= {"from", "value"}))


def parse_chat(text: str) -> Chat:
    """Parse a chat as JSON has it, or as pandas prints it."""
    try:
        chat = json.loads(text) if text.lstrip("[{ \t\r\n").startswith('"') else ast.literal_eval(text.strip())
        json.dumps(chat, ensure_ascii=False, default=str).encode()
    except UnicodeError:
        raise DataError("its chat holds half of a character, such as a cut emoji") from None
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise DataError("it starts like a chat, and isn't valid JSON; mend it, or set `chat: false`") from None
    try:
        return read_messages(chat)
    except DataError as error:
        raise DataError(f"{error}; `chat: false` keeps such a cell as text") from None


def read_messages(cell: Any) -> Chat:
    if not (isinstance(cell, list) and cell and all(isinstance(each, dict) for each in cell)):
        raise DataError("it is neither text, a number nor a chat, which is a list of {role, content}")
    return [_read_message(message, number) for number, message in enumerate(cell, 1)]


def _read_message(stated: dict[str, Any], number: int) -> dict[str, Any]:
    message = {key: value for key, value in stated.items() if value is not None}  # Parquet fills absent keys with null.
    match message.get("content"):
        case [{"type": "text", "text": str(text)}]:
            message["content"] = text
    if not isinstance(message.get("role"), str) or not message.keys() & {"content", "tool_calls"}:
        raise DataError(f"message {number} needs a `role` and a `content`, and has {listing(map(str, message))}")
    if not isinstance(message.get("content", ""), str):
        raise DataError(f"the `content` of message {number} must be one text")
    return message


class TemplateSource(NamedTuple):
    file: str
    text: str  # It is empty if there is no template.


class ChatTemplate:
    def __init__(self, vocabulary: Vocabulary, own: str | None = None) -> None:
        """`own` is a model's template, to be used in place of the checkpoint's."""
        self._vocabulary, self._own, settings = vocabulary, own, vocabulary.settings
        self._tokens = {key: x for key in settings if key.endswith("_token") and (x := read_token(settings, key))}

    @functools.cached_property
    def _compiled(self) -> tuple[str, Any]:
        """It is read for the first chat, since a dataset of plain texts needs none."""
        from orchestrator.datasets.tokens.chat_sandbox import compile_template  # Jinja would slow every worker's start.

        file, source = ("the model", self._own) if self._own else find_template(self._vocabulary)
        if not source:
            raise DataError(
                f"a chat needs a chat template, and {self._vocabulary.checkpoint.location} has none in {_TEMPLATE} or "
                f"in {SETTINGS}; name the checkpoint of a chat model as `tokenizer`"
            )
        template, variables = compile_template(source, file)
        if not self._vocabulary.settings and (unknown := variables & {"bos_token", "eos_token"}):
            raise DataError(f"{file} uses `{min(unknown)}`, and no {SETTINGS} beside it says what that is")
        return file, template

    def render(self, chat: Chat) -> str:
        """Return the chat's text, up to where the model's answer starts."""
        if (text := self._fill_unless_lost(chat)) is None:  # A template for images may read only lists of parts.
            text = self._fill_unless_lost(chat, lambda said: [{"type": "text", "text": said}])
        if text is None:
            role = chat[-1]["role"]
            raise DataError(f"the chat template in {self._compiled[0]} leaves out the last message, of role {role!r}")
        return text

    def _fill_unless_lost(self, chat: Chat, wrap: Callable[[str], object] = str) -> str | None:
        """Return None if the text doesn't depend on the last message."""
        messages = [each | {"content": wrap(each["content"])} if "content" in each else each for each in chat]
        text, said = self._fill(messages), chat[-1].get("content")
        is_lost = said is not None and text == self._fill([*messages[:-1], chat[-1] | {"content": wrap(f"So {said}")}])
        return None if is_lost else text

    def _fill(self, chat: Chat) -> str:
        file, template = self._compiled
        try:
            return str(template.render(self._tokens, messages=chat, **_READY_FOR_AN_ANSWER))
        except Exception as error:
            why = str(error) if isinstance(error, DataError) else describe(error)
            raise DataError(f"the chat template in {file} refuses it: {why}") from None


def find_template(vocabulary: Vocabulary) -> TemplateSource:
    checkpoint = vocabulary.checkpoint
    if path := checkpoint.find(_TEMPLATE):
        return TemplateSource(checkpoint.locate(_TEMPLATE), "".join(read_pieces(path, 2**20)))
    stated = vocabulary.settings.get("chat_template")
    if isinstance(stated, list):  # It has one for each purpose.
        stated = next((x.get("template") for x in stated if isinstance(x, dict) and x.get("name") == "default"), None)
    return TemplateSource(checkpoint.locate(SETTINGS), stated if isinstance(stated, str) else "")
