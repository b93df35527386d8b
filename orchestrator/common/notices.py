"""Define doubts, warnings and notes.

A doubt says that a pass would mean nothing, so it is red. A warning can't hide a wrong model. A note needs no action.
"""

from enum import Enum
from typing import NamedTuple

from orchestrator.common import wording


class Code(str, Enum):
    """A code names a kind of doubt or warning. Suites list codes in `allow_warnings`, so one never changes."""

    def __str__(self) -> str:
        return self.value

    UNCOVERED_OUTPUT = "uncovered-output"
    HIDDEN_NAN = "hidden-nan"
    ZEROS_PASS = "zeros-pass"
    CONSTANT_PASS = "constant-pass"
    EMPTY_OUTPUT = "empty-output"
    LEFT_OUT = "left-out"
    SAME_FILE = "same-file"
    SAME_MODULE = "same-module"
    STALE_RECORDING = "stale-recording"
    UNUSED_LABELS = "unused-labels"
    UNUSED_INPUT = "unused-input"
    UNUSED_OPTION = "unused-option"
    UNREAD_FILES = "unread-files"
    UNREAD_LINES = "unread-lines"
    EMPTY_TEXT = "empty-text"
    CUT_TEXT = "cut-text"
    ANSWERED_CHAT = "answered-chat"
    CACHED_REVISION = "cached-revision"
    BORROWED_CODE = "borrowed-code"
    CPU_FALLBACK = "cpu-fallback"
    UNVERIFIED_DEVICE = "unverified-device"
    INT64_WRAPS = "int64-wraps"
    NO_COUNTERS = "no-counters"
    UNEQUAL_TIMING = "unequal-timing"
    UNSTATED_STATE = "unstated-state"
    UNSTATED_AXIS = "unstated-axis"
    CLASS_IDS = "class-ids"
    NO_PAD_TOKEN = "no-pad-token"
    NO_TOKEN_COUNT = "no-token-count"
    CACHED_PROMPTS = "cached-prompts"
    OWN_TOKENIZER = "own-tokenizer"
    OWN_CODE = "own-code"
    FLOAT16_WIDENED = "float16-widened"
    TRAINING_MODE = "training-mode"
    POOLED_LABELS = "pooled-labels"
    LOW_SCORES = "low-scores"
    FLAKY = "flaky"
    FROM_MODE = "from-mode"
    FROM_RUNTIME = "from-runtime"
    # These are about the suite or, where only a run shows it, about a case.
    UNUSED_SELECTOR = "unused-selector"
    UNUSED_AXIS = "unused-axis"
    UNUSED_VARIABLE = "unused-variable"
    UNUSED_KEY = "unused-key"
    NO_BASELINE = "no-baseline"
    DAMAGED_HISTORY = "damaged-history"


# Any other code is a doubt, unless the place that raises it knows better.
_USUALLY_HARMLESS = frozenset(
    {
        *(Code.HIDDEN_NAN, Code.UNUSED_INPUT, Code.UNUSED_OPTION, Code.UNREAD_FILES, Code.EMPTY_TEXT, Code.CUT_TEXT),
        *(Code.CACHED_REVISION, Code.CPU_FALLBACK, Code.UNVERIFIED_DEVICE, Code.INT64_WRAPS, Code.NO_COUNTERS),
        *(Code.UNSTATED_STATE, Code.NO_PAD_TOKEN, Code.FROM_MODE, Code.FROM_RUNTIME),
        *(Code.NO_BASELINE, Code.DAMAGED_HISTORY),
    }
)


class Notice(NamedTuple):
    """A notice is a doubt, a warning or, with no code, a note."""

    text: str
    code: Code | None
    voids_a_pass: bool | None = None  # None leaves that to its code.

    @property
    def is_doubt(self) -> bool:
        if self.voids_a_pass is not None:
            return self.voids_a_pass
        return self.code is not None and self.code not in _USUALLY_HARMLESS

    def __str__(self) -> str:
        return f"{self.text} [{self.code}]" if self.code else self.text

    def to_printable(self) -> "Notice":
        return self._replace(text=wording.to_printable(self.text))

    def about(self, subject: str) -> "Notice":
        return self._replace(text=f"{subject}: {self.text}")


def doubt(text: str, code: Code) -> Notice:
    return Notice(text, code, voids_a_pass=True)


def warning(text: str, code: Code) -> Notice:
    return Notice(text, code, voids_a_pass=False)


def note(text: str) -> Notice:
    return Notice(text, None)


def as_notice(raised: Notice | str, code: Code) -> Notice:
    """Give `code` to a warning that a plugin raised as plain text."""
    return raised if isinstance(raised, Notice) else Notice(str(raised), code)
