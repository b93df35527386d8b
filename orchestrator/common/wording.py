"""Put numbers, names and users' text into messages."""

import difflib
import fnmatch
import functools
import hashlib
import json
import math
import os
import re
import signal
from collections.abc import Collection, Iterable, Sequence

from orchestrator.common.masking import is_placeholder, mask

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_STACK_LINES, _OUR_FRAMES = 6, "/orchestrator/(execution|environments)/"
_VARIABLE = re.compile(r"(\$\{env:[^{}]*\})")
_UNSAFE_IN_FILE_NAMES = re.compile(r"[^A-Za-z0-9_.=-]+")


def to_printable(text: str) -> str:
    """Mask secrets, and spell out control characters, so that text can't steer a terminal or break XML."""
    text = mask(text)
    if text.isprintable():  # Most text is, and this test is far quicker.
        return text
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def to_one_line(text: str, limit: int = 200) -> str:
    return shorten(to_printable(" ".join(mask(text).split())), limit)


def shorten(text: str, limit: int) -> str:
    text = mask(text)  # Cutting first would leave the start of a secret.
    return text if len(text) <= limit else text[: limit - 1] + "…"


def format_number(value: object, digits: int = 6) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return f"{value:,}" if type(value) is int else str(value)


def format_beside(value: object, *others: object) -> str:
    """Write a number with four digits, or as many as show how far it lies from the nearest of the others."""
    if not isinstance(value, float):
        return format_number(value)
    gaps = [abs(value - other) for other in others if isinstance(other, (int, float))]
    nearest = min((gap for gap in gaps if 0 < gap < math.inf), default=0)
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(nearest)) + 2 if value and nearest else 0
    fewest = len(str(round(abs(value)))) if 1000 <= abs(value) < 1e9 else 4  # That spares thousands an exponent.
    return repr(value).removesuffix(".0") if digits > 15 else format_number(value, max(digits, fewest))


def format_figure(value: object, *others: object) -> str:
    """Write a computed figure beside others, ignoring differences that are only rounding."""
    numbers = [each for each in others if isinstance(each, (int, float))]
    apart = [each for each in numbers if not (isinstance(value, float) and math.isclose(value, each))]
    return format_beside(value, *apart)


def format_percent(share: float, *beside: float) -> str:
    return format_figure(100.0 * share, *(100.0 * each for each in beside)) + "%"


def describe_stance(key: str, limit: str, *, holds: bool, is_floor: bool) -> str:
    """Say how a figure stands to a limit, which is written as a suite has it: "is below `min: 0.8`"."""
    return f"{'meets' if holds else 'is below' if is_floor else 'is above'} `{key}: {limit}`"


def describe_bound(confidence: float, bound: str, *, holds: bool, is_floor: bool) -> str:
    """Go on from a figure to its confidence bound."""
    level = format_percent(confidence)
    if holds:
        return f", and with {level} confidence at {'least' if is_floor else 'most'} {bound}"
    return f", and with {level} confidence could be as {'low' if is_floor else 'high'} as {bound}"


def describe_mismatch(got: object, expected: object) -> str:
    if isinstance(got, str) and isinstance(expected, str):
        space = "␣" if got.split() == expected.split() else " "  # A table of messages would collapse them.
        got, expected = (text.replace(" ", space) for text in shorten_to_difference([got, expected], 80))
        return f"got {got!r}, expected {expected!r}"
    return f"got {format_beside(got, expected)}, expected {format_beside(expected, got)}"


def shorten_to_difference(texts: Sequence[str], limit: int) -> list[str]:
    """Shorten texts so that the first difference of the last two unlike ones shows, by dropping a long start."""
    texts = list(map(mask, texts))
    pair = list(dict.fromkeys(reversed(texts)))[:2]
    common = len(os.path.commonprefix(pair)) if len(pair) > 1 else 0  # noqa: RUF071 (not of paths)
    start = common - limit // 4 if common > limit // 2 and max(map(len, texts)) > limit else 0
    return [shorten(f"…{text[start:]}" if start else text, limit) for text in texts]


def drop_folders(text: str) -> str:
    """Cut each absolute path in a text down to its last part."""
    return re.sub(r"(?<![\w.}])/(?:[^\s/:'\"]+/)+", "", mask(text))


def format_rate(value: float) -> str:
    """Write a rate, with no exponent if it is large."""
    return format_number(round(value)) if 1000 <= value < 1e15 else format_number(value, 4)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_shape(shape: Sequence[object]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def listing(names: Iterable[object], limit: int = 12) -> str:
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return (", ".join(shown[:limit]) + rest) or "none"


class Unescaped(str):
    """A suite is meant to fill in this text's variables."""

    __slots__ = ()


def to_flow_yaml(value: object) -> str:
    """Write a value on one line, to be pasted into a suite."""
    if isinstance(value, dict):
        return "{" + ", ".join([f"{to_yaml_key(key)}: {to_flow_yaml(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, list):
        return repr(value) if set(map(type, value)) == {int} else f"[{', '.join(map(to_flow_yaml, value))}]"
    if isinstance(value, str):
        return to_yaml_key(value if isinstance(value, Unescaped) else escape_variables(value))
    return str(value) if type(value) is int else json.dumps(value)


def escape_variables(text: str) -> str:
    """Make a suite read the text as it is. A masked secret is left to be read from its variable."""
    return "".join(part if is_placeholder(part) else part.replace("${", "$${") for part in _VARIABLE.split(text))


@functools.lru_cache(maxsize=256)
def to_yaml_key(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_/][\w./@-]*", text) and text.lower() not in ("null", "true", "false")
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())


def suggest(name: str, valid: Iterable[str]) -> str:
    """End a sentence about an unknown name with the nearest valid one, or else with all of them."""
    by_lower = {each.lower(): each for each in valid}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f"did you mean {by_lower[nearest[0]]!r}?" if nearest else f"valid: {listing(by_lower.values(), 40)}"


def to_file_name(text: str, *, unique: bool = False) -> str:
    """Make one safe path component. A digest keeps apart texts that read alike, or differ only in letter case."""
    return _to_file_name(mask(text), unique)


@functools.lru_cache(maxsize=64)
def _to_file_name(text: str, unique: bool) -> str:
    safe = _UNSAFE_IN_FILE_NAMES.sub("_", text)[:80].strip(".-") or "_"
    if safe == text and not unique:
        return safe
    return f"{safe}-{hashlib.sha256(text.encode(errors='backslashreplace')).hexdigest()[:10]}"


def to_spreadsheet_text(text: str) -> str:
    """Escape text so that no spreadsheet takes it for a formula."""
    text = to_printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\n")) else text


def matches_glob(text: str, glob: str) -> bool:
    """Match with only `*` and `?` as wildcards, since ids and output names hold brackets."""
    return fnmatch.fnmatchcase(text, glob.replace("[", "[[]"))


def match_ids(glob: str, ids: Collection[str]) -> list[str]:
    """Return the ids that a glob matches. An id that holds `*` or `?` means only itself."""
    glob = mask(glob)  # Ids are masked too.
    return [glob] if glob in ids else [each for each in ids if matches_glob(each, glob)]


def as_glob(case_id: str) -> str:
    """Make a glob that can be shown and pasted, whatever the id holds."""
    return _UNPRINTABLE.sub("?", case_id).replace("\t", "?")


def format_mebibytes(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB"


def format_innermost_frames(log: str) -> str:
    """List the frames of the last stack that faulthandler logged, down to our own code, each on a new line."""
    dump = log[max(log.rfind("Current thread"), 0) :]
    frames = re.findall(r'^  File "(.*)", line (\d+) in (.*)$', dump, re.MULTILINE)[:_STACK_LINES]
    ours = next((i for i, (file, _, _) in enumerate(frames) if re.search(_OUR_FRAMES, file)), len(frames))
    return "".join(f"\n  in {function}, {file}:{line}" for file, line, function in frames[: max(ours, 1)])


def describe_exit(exit_code: int) -> str:
    """Say how a process ended. The code is negative for a signal."""
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    name = signal.Signals(-exit_code).name if -exit_code in set(signal.Signals) else f"signal {-exit_code}"
    return f"was killed by {name}" + (" (as the system does when memory runs out)" if name == "SIGKILL" else "")
