"""Warnings and notes. A warning says that a pass may mean less than it seems; a note needs no action."""

from enum import Enum
from typing import NamedTuple

from orchestrator import wording


class Code(str, Enum):
    """The kinds of warning. Suites name these in `allow_warnings`, so a code never changes."""

    def __str__(self) -> str:
        return self.value

    UNCOVERED_OUTPUT = "uncovered-output"
    HIDDEN_NAN = "hidden-nan"
    ZEROS_PASS = "zeros-pass"
    EMPTY_OUTPUT = "empty-output"
    SAME_FILE = "same-file"
    UNUSED_LABELS = "unused-labels"
    UNUSED_INPUT = "unused-input"
    UNUSED_OPTION = "unused-option"
    UNREAD_FILES = "unread-files"
    UNREAD_LINES = "unread-lines"
    EMPTY_TEXT = "empty-text"
    CUT_TEXT = "cut-text"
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
    FLOAT16_WIDENED = "float16-widened"
    TRAINING_MODE = "training-mode"
    POOLED_LABELS = "pooled-labels"
    LOW_SCORES = "low-scores"
    FLAKY = "flaky"
    FROM_MODE = "from-mode"
    FROM_RUNTIME = "from-runtime"
    # About the suite or, where only a run shows it, about a case:
    UNUSED_SELECTOR = "unused-selector"
    UNUSED_AXIS = "unused-axis"
    UNUSED_VARIABLE = "unused-variable"
    UNUSED_KEY = "unused-key"
    NO_BASELINE = "no-baseline"
    DAMAGED_HISTORY = "damaged-history"


class Notice(NamedTuple):
    """A warning or, with no code, a note."""

    text: str
    code: Code | None

    def __str__(self) -> str:
        return f"{self.text} [{self.code}]" if self.code else self.text

    def printable(self) -> "Notice":
        return Notice(wording.printable(self.text), self.code)

    def about(self, subject: str) -> "Notice":
        return Notice(f"{subject}: {self.text}", self.code)


def note(text: str) -> Notice:
    return Notice(text, None)


def as_notice(warning: Notice | str, code: Code) -> Notice:
    """Plugins warn in plain text, which gets `code`."""
    return warning if isinstance(warning, Notice) else Notice(str(warning), code)
