"""Keep the values of `${env:NAME}` out of all that is written or printed.

Text gets here through `wording`, before it is cut or escaped, and records through `mask_record`.
"""

import json
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator
from typing import Any

_SHORTEST_SECRET, _SHORTEST_LINE = 6, 16


class _Secrets:
    """This holds the secrets of every suite that this process has read."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}  # A form in which a value may appear → its variable.
        self.pattern: re.Pattern[str] | None = None

    def add(self, names: dict[str, str]) -> None:
        if not names.keys() <= self.names.keys():
            self.names = names | self.names
            # Placeholders match too, and stay, so that masking twice changes nothing.
            texts = {*self.names, *map(_to_placeholder, self.names.values())}
            self.pattern = re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))))

    def replace(self, match: re.Match[str]) -> str:
        return _to_placeholder(self.names[match[0]]) if match[0] in self.names else match[0]


_SECRETS = _Secrets()


def _to_placeholder(name: str) -> str:
    return f"${{env:{name}}}"


def keep_secret(name: str, *spellings: str) -> None:
    """From now on, mask a variable's value. The first spelling is the value itself."""
    if len(spellings[0]) >= _SHORTEST_SECRET:
        forms = (form for spelling in spellings for form in _list_forms(spelling))
        _SECRETS.add({form: name for form in forms if len(form) >= _SHORTEST_SECRET})


def _list_forms(value: str) -> Iterator[str]:
    """Yield the value as messages may hold it: tidied, escaped, or the telling part of it."""
    parts = [value, value.strip(), value.lower(), os.path.normpath(value)]
    parts += [line.strip() for line in value.splitlines() if len(line.strip()) >= _SHORTEST_LINE]
    parts += re.findall(r"://(?:[^/@:]*:)?([^/@]+)@", value)  # The password or token in a URL.
    if re.search(r"[^\w./:@-]", value, re.ASCII):  # Other programs escape those characters in ways of their own.
        parts += [word for word in re.findall(r"[\w-]{12,}", value, re.ASCII) if re.search(r"\d", word)]
    for part in parts:
        yield from (part, repr(part)[1:-1], json.dumps(part)[1:-1], part.replace("'", """'"'"'"""))
        yield from (urllib.parse.quote(part, safe, errors="replace") for safe in ("", "/"))


def get_secrets() -> dict[str, str]:
    """Return what another process needs for `learn_secrets`."""
    return _SECRETS.names


def learn_secrets(names: dict[str, str]) -> None:
    _SECRETS.add(names)


def mask(text: str) -> str:
    pattern = _SECRETS.pattern
    return pattern.sub(_SECRETS.replace, text) if pattern and pattern.search(text) else text


def is_placeholder(text: str) -> bool:
    return text in map(_to_placeholder, _SECRETS.names.values())


def mask_bytes(data: bytes) -> bytes:
    return mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape") if _SECRETS.names else data


def mask_stated(value: Any) -> Any:
    """Mask a value from a suite, in which a secret may have been read as a number."""
    if isinstance(value, dict):
        return {mask_stated(key): mask_stated(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [mask_stated(item) for item in value]
    if isinstance(value, str):
        return mask(value)
    return mask(text) if (text := str(value).removesuffix(".0")) in _SECRETS.names else value


def mask_record(record: Any, *, but: Iterable[str] = ()) -> None:
    """Mask a Pydantic record's texts in place. Its figures, and the words of our own vocabulary, stay."""
    for name, field in type(record).model_fields.items() if _SECRETS.names else ():
        value = getattr(record, name)
        if value and name not in but and "Literal[" not in str(field.annotation):
            setattr(record, name, _mask_part(value))


def _mask_part(value: Any) -> Any:
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {_mask_part(key): _mask_part(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_mask_part, value))
    if hasattr(type(value), "model_fields"):
        mask_record(value)
    return value
