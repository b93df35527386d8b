"""Which output is compared with which, and what a stored one learns from the other side."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from orchestrator.checks.base import COMPARATORS, Passages
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType, Value, Values
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import format_shape, suggest
from orchestrator.datasets.base import DataBatch
from orchestrator.execution.batches import padding
from orchestrator.execution.batches.regrouping import Gathered
from orchestrator.execution.checking.flattening import flattened, parents_of
from orchestrator.execution.decoding.passages import TokenPassages
from orchestrator.plan.plans import Plan, SidePlan
from orchestrator.system.mapped_files import release_pages
from orchestrator.tensors.plain.signature import UNKNOWN, TensorInfo
from orchestrator.tensors.sources import Extent, Inline, Ready, Source, Unread

UNJUDGED = np.empty(0)  # Stands for a state output from which the filler can't be cut.


@dataclass(slots=True)
class Pairing:
    """One batch's outputs, ready to be checked. The two sides go by the same names, and `unchecked` ones are gone."""

    batch: DataBatch
    actual: Values
    expected: Values | None
    missing: Sequence[str] = ()  # Expected, and not among the actual outputs.
    aliases: dict[str, str] = field(default_factory=dict)  # An output's name on the other side, or before `rename`.
    as_typed: set[str] = field(default_factory=set)  # Outputs of which one side came without a dtype.
    notices: list[Notice] = field(default_factory=list)
    also: "Pairing | None" = None  # With the dataset's own expected outputs, where the case has others too.
    carried: set[str] = field(default_factory=set)  # Outputs that feed the `state`, beside others.
    their_unpaired_state: Sequence[str] = ()
    unpadded: dict[str, Any] = field(default_factory=dict)  # By output, where its padding is left out.
    dtype_advice: str | None = None
    real: Array | None = None  # [samples, tokens]. With `generate`, the tokens are those of the answers.
    passages: Passages | None = None
    by_step: frozenset[str] = frozenset()  # Outputs with a row for each step of an answer.

    def batch_for(self, output: str) -> DataBatch:
        """An answer's label says nothing of its steps."""
        return dataclasses.replace(self.batch, labels=None) if output in self.by_step else self.batch

    def leave_out_padding(self, real: Array) -> list[str]:
        """Of the outputs that have a row for each token. Returns those."""
        by_token = [name for name, value in self.actual.items() if getattr(value, "shape", ())[:2] == real.shape]
        self.real, self.unpadded = real, self.unpadded | dict.fromkeys(by_token, real)
        return by_token

    def release_pages(self, outputs: Sequence[str]) -> None:
        """Or all the files of a dump would end up in memory together."""
        for name in outputs if len(self.actual) > 1 else ():
            release_pages(self.actual[name])
            release_pages((self.expected or {}).get(name))

    def names_of(self, output: str) -> tuple[str, str]:
        return output, self.aliases.get(output, output)

    def mask(self, name: str) -> Array:
        mask = self.batch.input_named(name)
        if mask is None:
            raise DataError(f"`mask` names {name!r}, which is not an input; {suggest(name, self.batch.inputs)}")
        if not isinstance(mask, np.ndarray) or mask.dtype == dtypes.TEXT:
            raise DataError(f"`mask` names {name!r}, which is not a tensor of numbers")
        return np.asarray(mask != 0)

    def left_out_by_all(self, output: str, plan: Plan) -> dict[str, tuple[Any, Array]]:
        """The `mask` and the `ignore` that all checks share which compare it, each with where it lets values be.

        One whose shape doesn't start the output's, which only a check's `axis` explains, is passed over.
        """
        specs = plan.find_checks(*self.names_of(output))
        stated = [spec.left_out for spec in specs if COMPARATORS[spec.mode].needs_expected]
        masks, ignored = {each.mask for each in stated}, {each.ignore for each in stated}
        found: dict[str, tuple[Any, Array]] = {}
        if len(masks) == 1 and (mask := masks.pop()):
            found["mask"] = mask, self.mask(mask)
        if len(ignored) == 1 and (label := ignored.pop()) is not None and isinstance(self.batch.labels, np.ndarray):
            found["ignore"] = label, np.asarray(self.batch.labels != label)
        shape = getattr(self.actual[output], "shape", ())
        return {key: (value, kept) for key, (value, kept) in found.items() if kept.shape == shape[: kept.ndim]}

    def judged(self, output: str, plan: Plan) -> Array | None:
        """Where its values are neither padding nor left out, in a shape that starts its own. None for everywhere."""
        if not isinstance(self.actual[output], np.ndarray):
            return None
        parts = [kept for _, kept in self.left_out_by_all(output, plan).values()]
        unpadded, shape = self.unpadded.get(output), self.actual[output].shape
        if unpadded is not None and unpadded.shape == shape[: unpadded.ndim]:
            parts.append(unpadded)
        rank = max((part.ndim for part in parts), default=0)
        aligned = [part.reshape(part.shape + (1,) * (rank - part.ndim)) for part in parts]
        return functools.reduce(np.logical_and, aligned) if aligned else None


def pair(batch: DataBatch, actual: Values, expected: Values | None, plan: Plan, also: Values | None = None) -> Pairing:
    """Each output is a value, or a source that is still to be read."""
    pairing = Pairing(batch, {}, None if expected is None else {})
    rename = plan.rename or {}
    actual = flattened(actual, [*rename, *(expected or ())])
    if rename:
        actual = _renamed(actual, rename)
        pairing.aliases = {new: old for old, new in rename.items()}
    expected = expected and flattened(expected, actual)
    pairing.carried = _carried(actual, plan.model, rename)
    if expected is not None:
        actual, expected = _matched(actual, expected, _carried(expected, plan.reference, {}), pairing)
    if plan.unchecked:
        unchecked = {name for name in (*actual, *(expected or ())) if plan.leaves_unchecked(*pairing.names_of(name))}
        actual = {name: value for name, value in actual.items() if name not in unchecked}
        expected = expected and {name: value for name, value in expected.items() if name not in unchecked}
    for name, value in actual.items():
        if expected is not None and pairing.expected is not None and name in expected:
            pairing.actual[name], pairing.expected[name] = _read_both(name, value, expected[name], pairing)
        else:
            pairing.actual[name] = _read_alone(value, pairing)
    pairing.missing = [name for name in expected or () if name not in actual]
    if plan.dataset and plan.dataset.leaves_padding_out and not plan.generate:
        if (real := padding.real_tokens(batch)) is not None:
            pairing.leave_out_padding(real)
        if plan.dataset.is_running_text:
            pairing.passages = TokenPassages.of_windows(batch)
    if also is not None:
        pairing.also = pair(batch, pairing.actual, also, Plan(unchecked=plan.unchecked))
        pairing.also.unpadded, pairing.also.carried = pairing.unpadded, pairing.carried
    return pairing


def _carried(outputs: Values, side: SidePlan | None, rename: Mapping[str, str]) -> set[str]:
    """Where all outputs feed the state, they are the model's answer too, and like any others."""
    if side is None or not side.carried:
        return set()
    names = {rename.get(name, name) for name in side.carried_outputs}
    carried = outputs.keys() & (names | parents_of(names))
    return carried if len(carried) < len(outputs) else set()


def _matched(actual: Values, expected: Values, their_state: set[str], pairing: Pairing) -> tuple[Values, Values]:
    """Lone outputs pair whatever their names. State that only one side gives out doesn't count."""
    pairing.their_unpaired_state = sorted(their_state - actual.keys())
    expected = {name: value for name, value in expected.items() if name in actual or name not in their_state}
    state = {name for name in actual if name in pairing.carried and (name in their_state or name not in expected)}
    answers = [[name for name in side if name not in state] for side in (actual, expected)]
    if not len(answers[0]) == len(answers[1]) == 1 or answers[0] == answers[1]:
        return actual, expected
    (own,), (other,) = answers
    name, alias = (other, own) if own == "output" else (own, other)  # `output` is only what a bare array is called.
    pairing.aliases = {new: old for new, old in pairing.aliases.items() if new != own} | {name: alias}
    return _renamed(actual, {own: name}), _renamed(expected, {other: name})


def _renamed(actual: Values, rename: Mapping[str, str]) -> Values:
    for old in rename.keys() - actual.keys():
        raise DataError(f"`rename` names {old!r}, which is not an output; {suggest(old, actual)}")
    renamed = {rename.get(name, name): value for name, value in actual.items()}
    if len(renamed) < len(actual):
        raise DataError("`rename` gives an output the name of another")
    return renamed


def _as_unread(output: Any) -> Unread | None:
    return output if isinstance(output, Unread) else Unread.whole(output) if isinstance(output, Source) else None


def _read_alone(output: Any, pairing: Pairing) -> Any:
    if isinstance(output, Gathered):
        return output.joined()[0]
    if (unread := _as_unread(output)) is None:
        return output
    if pairing.batch.labels is None:
        pairing.notices += unread.source.doubt_titles()
    return unread.read(UNKNOWN)


def _read_both(name: str, actual: Any, expected: Any, pairing: Pairing) -> tuple[Value, Value]:
    """The side that knows more of its shape leads, and the other takes what it lacks from that one."""
    if actual is UNJUDGED or expected is UNJUDGED:
        return UNJUDGED, UNJUDGED
    if isinstance(actual, Gathered):
        actual = actual.joined()[0]
    if isinstance(expected, Gathered):
        expected, pairing.unpadded[name] = expected.joined(actual)
    own, other = _as_unread(actual), _as_unread(expected)
    if _is_tensor(other.source if other else expected):
        actual = dtypes.as_matrix(actual)
    if _is_tensor(own.source if own else actual):
        expected = dtypes.as_matrix(expected)
    if own and other:
        leader = own if own.source.extent > other.source.extent else other
        dtype = _dtype_for(own.source, other.source)
        led = leader.read(TensorInfo(dtype=dtype, as_typed=True))
        like = dataclasses.replace(TensorInfo.of(led, as_typed=True), dtype=dtype)
        actual, expected = (led, other.read(like)) if leader is own else (own.read(like), led)
        pairing.notices += same_file_warnings(name, own.source, other.source)
        if other.source.extent == Extent.NOTHING:
            pairing.notices += own.source.doubt_titles()
    elif own:
        actual = own.read(TensorInfo.of(expected, as_typed=True))
    elif other:
        expected = other.read(TensorInfo.of(actual, as_typed=True))
    sources = [unread.source for unread in (own, other) if unread]
    if any(source.own_dtype is None for source in sources):
        pairing.as_typed.add(name)
    if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray) and not (actual.size or expected.size):
        _require_emptiness_stated(name, actual.shape, [source.extent for source in sources])
    return actual, expected


def _is_tensor(output: Any) -> bool:
    if isinstance(output, Inline):
        return not (isinstance(output.values, dict) or dtypes.is_list_of_maps(output.values))
    return isinstance(output, np.ndarray | Source) and not isinstance(output, Ready)


def _dtype_for(actual: Source, expected: Source) -> DType | None:
    """For whichever of two stored sides states none. None if nothing tells, as between raw bytes and bare numbers."""
    for source in (actual, expected):
        if source.own_dtype is not None:
            return source.own_dtype
    own, other = actual.natural_dtype, expected.natural_dtype
    if own is None or other is None:
        return None
    return other if own in (np.int64, np.bool_) else own  # Whole numbers fit whatever the other side is.


def same_file_warnings(name: str, actual: Source, expected: Source) -> list[Notice]:
    if not actual.origin or actual.origin != expected.origin:
        return []
    text = f"{name!r} is compared with itself: `actual` and `expected` are both {actual.label}; name another file"
    return [Notice(text, Code.SAME_FILE)]


def _require_emptiness_stated(name: str, shape: tuple[int, ...], extents: list[Extent]) -> None:
    """Otherwise a dump of 0 bytes would match a constant, or another such dump."""
    if Extent.NOTHING in extents or extents == [Extent.SIZE, Extent.SIZE]:
        raise DataError(
            f"output {name!r} is empty, {format_shape(shape)}, so nothing would be compared; "
            "if that is meant, state the expected shape, with its 0"
        )
