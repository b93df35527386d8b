"""Read plain scalars by YAML 1.2's core schema."""

import functools
import re
from typing import Any

_CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"(?P<int>[-+]?[0-9]{1,400})|(?P<based>0o[0-7]{1,400}|0x[0-9a-fA-F]{1,400})"
    r"|(?P<float>[-+]?(?:\.[0-9]+|[0-9]+\.?[0-9]*)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<special>[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))"
)


class _AsTyped:
    """This number reads as it was typed where it becomes text: `v${version}` is v1.10, not v1.1."""

    text: str

    def __str__(self) -> str:
        return self.text


class _Int(_AsTyped, int):
    pass


class _Float(_AsTyped, float):
    pass


@functools.lru_cache(maxsize=4096)
def read_scalar(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text[0] not in "0123456789+-." or not (match := _NUMBER.fullmatch(text)):
        return text
    if match.lastgroup == "special":
        return float(text.replace(".", ""))
    value = float(text) if match.lastgroup == "float" else int(text, 0 if match.lastgroup == "based" else 10)
    return value if repr(value) == text else as_typed(value, text)


def as_typed(value: float, text: str) -> float:
    typed = _Int(value) if isinstance(value, int) else _Float(value)
    typed.text = text
    return typed


def as_text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{as_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(as_text, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
