"""Define what a comparison mode is given, and what it must give back."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol

import numpy as np
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from orchestrator import plugins
from orchestrator.checks.reruns import OutputReruns
from orchestrator.common.dtypes import Array, Kind, LabelKind
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Notice
from orchestrator.common.wording import describe_stance, format_percent
from orchestrator.records.explanations import Explanation
from orchestrator.records.results import Direction, Margin


def _parse_share(value: object) -> Fraction:
    """Read a share as the decimal that was typed: 0.58 of 50 is 29, where float arithmetic says 28.999…"""
    if isinstance(value, Fraction):
        return value
    match = re.fullmatch(r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*(%?)\s*", str(value))
    share = Fraction(match[1]) / (100 if match[2] else 1) if match else None
    if share is None or share > 1:
        raise ValueError('must be a share: a fraction from 0 to 1, or a percentage such as "18%"')
    return share


Share = Annotated[
    Fraction,
    PlainValidator(_parse_share),
    PlainSerializer(float),
    WithJsonSchema({"anyOf": [{"type": "number", "minimum": 0, "maximum": 1}, {"type": "string", "pattern": "%$"}]}),
]
REAL_KINDS: frozenset[Kind] = frozenset({"bool", "int", "float"})
NUMBER_KINDS: frozenset[Kind] = REAL_KINDS | {"complex"}
LED_ANSWERS = "led answers"  # What `generate` with a model and a reference gives.


def declare_directions(*, higher: str = "", lower: str = "", neither: str = "") -> Mapping[str, Direction]:
    """Map figures to their directions. Each argument names figures, with spaces between them."""
    groups: dict[Direction, str] = {"higher": higher, "lower": lower, "neither": neither}
    return {figure: direction for direction, figures in groups.items() for figure in figures.split()}


class Passages(Protocol):
    """These are the texts behind a batch of a language model's logits, [samples, positions, vocabulary]."""

    real: Array  # [samples, positions], false at padding.

    def spell(self, ids: list[int]) -> str:
        """Spell tokens out. Those at either end that hold only a part of a character are shown by their ids."""

    def spell_whole_characters(self, ids: list[int]) -> str:
        """Spell tokens out, without the parts of characters at either end."""

    def before(self, sample: int, position: int) -> str:
        """Return the end of the text from which that row predicts."""

    def lower_barred(self, logits: Array, step: int) -> Array:
        """Return one step's logits as its token was chosen by them, with those that may not be chosen last."""


class Kept(NamedTuple):
    indices: Array  # Flat, over the leading axes that were merged into one.
    among: tuple[int, ...]  # The shape before.


@dataclass(slots=True)
class Batch:
    """This is one batch of one output. `expected`, where there is one, has `actual`'s shape."""

    actual: Array
    expected: Array | None = None
    labels: Array | None = None
    texts: Sequence[str] | None = None  # What each sample is called, if the first axis counts samples.
    origin: tuple[int | range, ...] = ()  # Where each axis lies in the whole output; an int for a dropped axis.
    full_shape: tuple[int, ...] = ()  # Before `region`.
    region: tuple[int | slice, ...] | None = None
    counts_samples: bool = True  # Whether the first axis does, as far as is known.
    rows_before: int = 0  # In earlier batches, with those that were left out.
    kept: Kept | None = None  # Where values were left out, and the rest lie along the first axis.
    passages: Passages | None = None  # Only for a mode that reads classes.
    samples_before: int = 0  # In earlier batches.
    classes: Mapping[int, str] | None = None  # The dataset's names for its labels.
    reruns: OutputReruns | None = None  # Only for a mode that `needs_reruns`.

    def unravel(self, flat: Any) -> tuple[Any, ...]:
        """Turn flat indices into `actual` into coordinates from before any values were left out."""
        if self.kept is None:
            return np.unravel_index(flat, self.actual.shape) if self.actual.ndim else ()
        inner = math.prod(self.actual.shape[1:])
        return np.unravel_index(self.kept.indices[flat // inner] * inner + flat % inner, self.kept.among)

    def locate(self, flat: Any) -> Array:
        """Turn a flat index into `actual`, or a vector of them, into the whole output's coordinates on each axis."""
        index, coordinates = iter(self.unravel(flat)), np.empty((len(self.origin), *np.shape(flat)), np.int64)
        for i, axis in enumerate(self.origin):
            coordinates[i] = axis if isinstance(axis, int) else axis.start + axis.step * next(index)
        return coordinates

    def number_row(self, row: int) -> int:
        """Return the number of a row of `actual` among all batches' rows."""
        if self.kept is None:
            return self.rows_before + row
        first = self.unravel(row * self.actual.shape[-1])
        return self.rows_before + int(np.ravel_multi_index(first, self.kept.among)) // self.kept.among[-1]

    def sum_by_sample(self, *of_each_row: Array) -> Array:
        """Return a column of sums for each sample with rows. Rows that nothing tells apart count as one sample's."""
        rows = np.arange(len(of_each_row[0]))
        index = self.unravel(rows * self.actual.shape[-1])
        can_tell = self.counts_samples and len(index) > 1 and isinstance(self.origin[0], range)
        owners = np.unique(index[0], return_inverse=True)[1] if can_tell else np.zeros_like(rows)
        return np.array([np.bincount(owners, values) for values in of_each_row])

    def find_text(self, row: int) -> str | None:
        if self.passages is not None:
            sample, position, _ = self.locate(row * self.actual.shape[-1]).tolist()
            return self.passages.before(sample - self.samples_before, position)
        rows = math.prod(self.actual.shape[:-1])
        if self.kept is not None:
            row, rows = self.number_row(row) - self.rows_before, math.prod(self.kept.among[:-1])
        if not self.texts or rows % len(self.texts):
            return None
        return self.texts[row // (rows // len(self.texts))]


@dataclass(slots=True)
class Verdict:
    passed: bool
    metrics: dict[str, float] = field(default_factory=dict)
    message: str = ""
    warnings: list[str | Notice] = field(default_factory=list)
    explanation: Explanation | None = None
    zeros_would_pass: bool = False  # Only a mode that `judges_zeros` sets this.
    why_zeros_pass: str | None = None  # With what to do, unless a limit is simply too loose.
    is_own_choice: bool = False  # If worthless outputs pass, the user set the limit so, knowing what it measures.
    cannot_fail: bool = False  # On this data hardly any output could, which no choice of a limit excuses.
    margins: list[Margin] = field(default_factory=list)


def judge_share(figure: str, count: int, total: int, least: Fraction, words: str) -> Verdict:
    """Judge whether `count` is a large enough share of `total`. The message starts with `words`."""
    passed, share, floor = count >= least * total, count / total, float(least)
    stance = describe_stance("min_accuracy", format_percent(floor, share), holds=passed, is_floor=True)
    message = f"{words} ({format_percent(share, floor)}), which {stance}"
    margins = [Margin.at_least(figure, share, floor, is_share=True)]
    return Verdict(passed, message=message, is_own_choice=not least, margins=margins)


@dataclass(frozen=True, slots=True)
class Artefacts:
    """A check may leave files at `prefix` plus an ending of its own."""

    prefix: str
    all_mismatches: bool = False


class NanFound(DataError):
    """A mode that `finds_nan` raises this."""

    def __init__(self) -> None:
        super().__init__("there is NaN among the values")


class Mode(ABC):  # noqa: B024 (its two kinds have the abstract methods)
    """A mode is what a check's `mode` names: a comparator, or a metric."""

    Options: ClassVar[type[plugins.Options]] = plugins.Options
    needs_expected: ClassVar[bool] = True
    accepts_labels: ClassVar[bool] = False  # In place of `expected`.
    needs_reruns: ClassVar[bool] = False  # It has the reference answer again, in float64 and on other inputs.
    judges_order: ClassVar[bool] = False  # It can judge what a search finds.
    label_kind: ClassVar[LabelKind | None] = None  # What a table's labels are read as, if it takes only one kind.
    # It works out on the way whether zeros would pass, which spares the control a second pass over the values.
    judges_zeros: ClassVar[bool] = False
    directions: ClassVar[Mapping[str, Direction]] = {}  # A history reads these.

    def __init__(self, options: Any) -> None:
        self.options = options

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("orchestrator.")

    @classmethod
    def get_direction(cls, figure: str) -> Direction | None:
        return cls.directions.get(figure)

    @classmethod
    def reads_logits(cls) -> bool:
        """Tell whether it reads those under `generate`, if it names no output."""
        return False

    @classmethod
    def find_lack(cls, options: Any, given: set[str]) -> str | None:
        """Name what the case lacks. `given` is among `expected`, `reference`, `labels` and `LED_ANSWERS`."""
        if not cls.needs_expected or given & {"expected", "reference"} or (cls.accepts_labels and "labels" in given):
            return None
        return "`labels`, `expected` or `reference`" if cls.accepts_labels else "`expected` or `reference`"


class Comparator(Mode):
    """A comparator sees each batch once, then gives its verdict on them all."""

    kinds: ClassVar[frozenset[Kind]] = REAL_KINDS
    handles_nan: ClassVar[bool] = False  # Otherwise a NaN fails the check, whatever `verdict` says.
    finds_nan: ClassVar[bool] = False  # `update` raises NanFound, which saves reading large tensors twice.
    passes_empty: ClassVar[bool] = False  # Otherwise an output with no elements is an error.
    rounds_typed_numbers: ClassVar[bool] = False  # To the other side's narrow dtype. Otherwise they keep their digits.
    whole_axes: ClassVar[int] = 0  # How many of the last axes no mask may cut into.
    advice_on_dtypes: ClassVar[str] = "set `check_dtype: false` if that is meant"

    # These may depend on the options.
    same_dtype: bool = False  # The two sides must have one dtype.
    reads_classes: bool = False  # It judges vectors of scores along `options.axis`, and gets them along the last.
    blank_in_a_row: float | None = None  # If it judges whole rows, this can stand on both sides for a value left out.
    artefacts: Artefacts | None = None

    @classmethod
    def reads_logits(cls) -> bool:
        return "str" not in cls.kinds

    @property
    def has_failed(self) -> bool:
        """Tell whether the batches so far fail it, whatever follows. Saying so only lets a control end early."""
        return False

    @property
    def met_nonfinite(self) -> bool:
        """Tell whether a mode that `handles_nan` has failed on NaN or infinity."""
        return False

    def screen(self, actual: Array, expected: Array, find_truth: Callable[[], Any]) -> float:
        """Return the share of its limit that a whole output uses, or infinity if that takes more than a glance.

        A sweep asks this of tensors of one shape and dtype, and judges a trial in full unless the share is below 1.
        """
        return math.inf

    @abstractmethod
    def update(self, batch: Batch) -> None: ...

    @abstractmethod
    def verdict(self) -> Verdict: ...


COMPARATORS: plugins.Registry[Mode] = plugins.Registry(
    "orchestrator.comparators", "mode", Mode, "orchestrator.Comparator or orchestrator.Metric"
)
