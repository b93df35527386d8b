"""Keep the values of `${env:NAME}` out of all that is written or printed.

Text gets here through `wording`, before it is cut or escaped, and records through `mask_record`.
"""

import dataclasses
import json
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator
from typing import Any

_SHORTEST_SECRET, _SHORTEST_LINE = 6, 16
_LITERAL_KEY = "API_KEY"
_KEY_IN_TEXT = re.compile(
    r"""\bapi[-_]?key["']?[ \t]*[:=][ \t\["']*([^\s"',${}\[\]#]+)|https?://[^\s/:@]*:([^\s/@${}]+)@""", re.IGNORECASE
)


# These are the secrets of every suite that this process has read: a form in which a value may appear → its variable.
_names: dict[str, str] = {}
_pattern: re.Pattern[str] | None = None


def _to_placeholder(name: str) -> str:
    return f"${{env:{name}}}"


def keep_secret(name: str, *spellings: str) -> None:
    """From now on, mask a variable's value. The first spelling is the value itself."""
    if len(spellings[0]) >= _SHORTEST_SECRET:
        forms = (form for spelling in spellings for form in _list_forms(spelling))
        learn_secrets({form: name for form in forms if len(form) >= _SHORTEST_SECRET})


def keep_literal_key(key: str) -> None:
    """Mask a key that came from no variable. Each gets a name of its own, so that cases' ids stay apart."""
    if key not in _names:
        count = len({name for name in _names.values() if name.startswith(_LITERAL_KEY)})
        keep_secret(f"{_LITERAL_KEY}_{count + 1}" if count else _LITERAL_KEY, key)


def keep_keys_in(suite: str) -> None:
    """Mask what looks like a key or a password in a suite's text, since a message may quote a line that is invalid."""
    lowered = suite.lower()
    for match in _KEY_IN_TEXT.finditer(suite) if "key" in lowered or "://" in lowered else ():
        if not (key := match[1] or match[2]).isalpha() or len(key) >= _SHORTEST_LINE:  # A word may be a comment's.
            keep_literal_key(key)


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
    return _names


def learn_secrets(names: dict[str, str]) -> None:
    global _names, _pattern
    if not names.keys() <= _names.keys():
        _names = names | _names
        # Placeholders match too, and stay, so that masking twice changes nothing.
        texts = {*_names, *map(_to_placeholder, _names.values())}
        _pattern = re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))))


def mask(text: str) -> str:
    if not (_pattern and _pattern.search(text)):
        return text
    return _pattern.sub(lambda match: _to_placeholder(_names[match[0]]) if match[0] in _names else match[0], text)


def conceal(text: str) -> str | None:
    """Mask JSON that is to be read again. Return None unless `reveal` would give it back as it is."""
    masked = mask(text)
    return masked if reveal(masked) == text else None


def reveal(text: str) -> str:
    """Put the variables' values back into JSON, as far as this process takes them for secrets."""
    for name in set(_names.values()) & os.environ.keys():
        text = text.replace(_to_placeholder(name), json.dumps(os.environ[name])[1:-1])
    return text


def is_placeholder(text: str) -> bool:
    return text in map(_to_placeholder, _names.values())


def mask_bytes(data: bytes) -> bytes:
    return mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape") if _names else data


def measure_longest_secret() -> int:
    """Return its length in bytes."""
    return max(map(len, map(os.fsencode, _names)), default=0)


def mask_end(data: bytes, count: int) -> bytes:
    """Return about `count` last bytes, masked. A secret that begins before them is left out."""
    text, start = data.decode(errors="surrogateescape"), len(data[:-count].decode(errors="surrogateescape"))
    for match in _pattern.finditer(text) if _pattern else ():
        start = match.end() if match.start() < start < match.end() else start
    return mask(text[start:]).encode(errors="surrogateescape")


def mask_stated(value: Any) -> Any:
    """Mask a value from a suite, in which a secret may have been read as a number."""
    if isinstance(value, dict):
        return {mask_stated(key): mask_stated(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [mask_stated(item) for item in value]
    if isinstance(value, str):
        return mask(value)
    return mask(text) if (text := str(value).removesuffix(".0")) in _names else value


def mask_record(record: Any, *, but: Iterable[str] = ()) -> None:
    """Mask a Pydantic record's texts in place. Its figures, and the words of our own vocabulary, stay."""
    for name, field in type(record).model_fields.items() if _names else ():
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
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type(value)(*(_mask_part(getattr(value, field.name)) for field in dataclasses.fields(value)))
    return value
