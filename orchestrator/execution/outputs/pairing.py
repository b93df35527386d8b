"""Settles which output is compared with which, and reads a stored one in the light of the other side."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from orchestrator.checks.base import COMPARATORS, Passages
from orchestrator.checks.departures import Departures
from orchestrator.checks.exclusions import Exclusions, MaskReader
from orchestrator.checks.reruns import Reruns
from orchestrator.common import dtypes
from orchestrator.common.accents import respell
from orchestrator.common.dtypes import Array, DType, Value, Values
from orchestrator.common.errors import DataError
from orchestrator.common.mapped_files import release_pages
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import format_shape, suggest
from orchestrator.datasets.batches import Samples
from orchestrator.execution.batches.side_batch import CaseBatch
from orchestrator.execution.outputs.flattening import flatten, list_parents
from orchestrator.execution.outputs.gathering import Gathered
from orchestrator.execution.outputs.roles import NO_ROLES, Roles
from orchestrator.plan.plans import Plan, SidePlan
from orchestrator.records.results import Check
from orchestrator.tensors.plain.signature import UNKNOWN, TensorInfo
from orchestrator.tensors.sources import Extent, Inline, Ready, Source, Unread

UNJUDGED = np.empty(0)  # Stands for a state output from which the filler can't be cut.


@dataclass(slots=True)
class Pairing:
    """It holds one batch's outputs, ready to be checked: under the same names on both sides, and none `unchecked`."""

    batch: CaseBatch
    actual: Values
    expected: Values | None
    missing: Sequence[str] = ()  # Expected, and not among the actual outputs.
    aliases: dict[str, str] = field(default_factory=dict)  # An output's name on the other side, or before `rename`.
    as_typed: set[str] = field(default_factory=set)  # Outputs of which one side came without a dtype.
    notices: list[Notice] = field(default_factory=list)
    also: "Pairing | None" = None  # With the dataset's own expected outputs, where the case has others too.
    carried: set[str] = field(default_factory=set)  # Outputs that feed the `state`, beside others.
    has_their_state_unpaired: bool = False  # The reference gives out state that the model has no name for.
    unpadded: dict[str, Any] = field(default_factory=dict)  # As in `Exclusions`; None if an output has no padding.
    known_padding: dict[str, Any] = field(default_factory=dict)  # It is as `unpadded`, whether left out or not.
    dtype_advice: str | None = None
    roles: Roles = NO_ROLES
    passages: Passages | None = None
    departures: Departures | None = None  # It stands in for logits, where the reference follows a server.
    failures: Sequence[Check] = ()  # Answering has shown these, whatever the outputs are.
    by_step: frozenset[str] = frozenset()  # These outputs have a row for each step of an answer.
    reruns: Reruns | None = None  # It is there if a check needs the reference to answer again.

    def get_samples(self, output: str) -> Samples:
        """An answer's label says nothing of its steps."""
        return self.batch.samples._replace(labels=None) if output in self.by_step else self.batch.samples

    def follow_steps(self, passages: Passages, by_step: frozenset[str]) -> None:
        """Leave out the steps after each answer's end, in the outputs that the model gave under these names."""
        self.passages = passages
        fitting = (name for name, x in self.actual.items() if getattr(x, "shape", ())[:2] == passages.real.shape)
        self.by_step = frozenset(name for name in fitting if by_step.intersection(self.get_names(name)))
        self.unpadded.update(dict.fromkeys(self.by_step, passages.real))

    def release_pages(self, outputs: Sequence[str]) -> None:
        """Without this, all the files of a dump would end up in memory together."""
        for name in outputs if len(self.actual) > 1 else ():
            release_pages(self.actual[name])
            release_pages((self.expected or {}).get(name))

    def get_names(self, output: str) -> tuple[str, str]:
        return output, self.aliases.get(output, output)

    def read_mask(self, reader: MaskReader) -> Array:
        mask, own = self.batch.find_input(reader.name), self.batch.for_model
        if mask is None:
            raise DataError(f"`mask` names {reader.name!r}, which is not an input; {suggest(reader.name, own.inputs)}")
        if not isinstance(mask, np.ndarray) or mask.dtype == dtypes.TEXT:
            raise DataError(f"`mask` names {reader.name!r}, which is not a tensor of numbers")
        is_the_token_mask = reader.name == own.mask_name and dtypes.kind_of(mask.dtype) == "float"
        if is_the_token_mask and own.real is not None and own.real.shape == mask.shape:
            return own.real
        return reader.read(mask)

    def find_shared_exclusions(self, output: str, plan: Plan) -> dict[str, Any]:
        """Return the `mask` and the `ignore` that all checks share which compare an output.

        One whose shape doesn't start the output's, which only a check's `axis` explains, is passed over.
        """
        specs = plan.find_checks(*self.get_names(output))
        stated = [spec.left_out for spec in specs if COMPARATORS[spec.mode].needs_expected]
        shape, shared = getattr(self.actual[output], "shape", ()), {}
        for key in ("mask", "ignore"):
            if len(values := {getattr(each, key) for each in stated}) == 1 and (value := values.pop()) is not None:
                by = self.read_mask(MaskReader(value)) if key == "mask" else self.batch.samples.labels
                if isinstance(by, np.ndarray) and by.shape == shape[: by.ndim]:
                    shared[key] = value
        return shared

    def find_judged(self, output: str, plan: Plan) -> Array | None:
        """Return where an output's values are judged, in a shape that starts its own, or None for everywhere."""
        if not isinstance(value := self.actual[output], np.ndarray):
            return None
        shared, labels = self.find_shared_exclusions(output, plan), self.batch.samples.labels
        mask = self.read_mask(MaskReader(shared["mask"])) if "mask" in shared else None
        ignore = (shared["ignore"],) if "ignore" in shared else ()
        exclusions = Exclusions(self.unpadded.get(output), mask, ignore=ignore)
        kept = exclusions.find_kept(value.shape, None, labels if isinstance(labels, np.ndarray) else None)
        if kept is None:
            return None
        rank = max((axis + 1 for axis, size in enumerate(kept.shape) if size > 1), default=min(kept.ndim, 1))
        return np.broadcast_to(kept.reshape(kept.shape[:rank]), value.shape[:rank])


def pair(batch: CaseBatch, actual: Values, expected: Values | None, plan: Plan, also: Values | None = None) -> Pairing:
    """Pair the outputs, each of which is a value or a source that is still to be read."""
    pairing = Pairing(batch, {}, None if expected is None else {})
    rename = plan.rename or {}
    actual = flatten(actual, [*rename, *(expected or ())])
    if rename:
        actual = _rename(respell(actual, rename), rename)
        pairing.aliases = {new: old for old, new in rename.items()}
    expected = expected and respell(flatten(expected, actual), actual)
    pairing.carried = _find_carried(actual, plan.model, rename)
    if expected is not None:
        actual, expected = _match_names(actual, expected, _find_carried(expected, plan.reference, {}), pairing)
    if plan.unchecked:
        unchecked = {name for name in (*actual, *(expected or ())) if plan.leaves_unchecked(*pairing.get_names(name))}
        actual = {name: value for name, value in actual.items() if name not in unchecked}
        expected = expected and {name: value for name, value in expected.items() if name not in unchecked}
    for name, value in actual.items():
        if expected is not None and pairing.expected is not None and name in expected:
            pairing.actual[name], pairing.expected[name] = _read_both(name, value, expected[name], pairing)
        else:
            pairing.actual[name] = _read_alone(value, pairing)
    pairing.missing = [name for name in expected or () if name not in actual]
    if also is not None:
        also = {name: x for name, x in also.items() if not plan.leaves_unchecked(*pairing.get_names(name))}
        pairing.also = pair(batch, pairing.actual, also, Plan(unchecked=plan.unchecked))
        pairing.also.unpadded, pairing.also.carried = pairing.unpadded, pairing.carried
    return pairing


def _find_carried(outputs: Values, side: SidePlan | None, rename: Mapping[str, str]) -> set[str]:
    """Where all outputs feed the state, they are the model's answer too, and like any others."""
    if side is None or not side.carried:
        return set()
    names = {rename.get(name, name) for name in side.carried_outputs}
    carried = outputs.keys() & (names | list_parents(names))
    return carried if len(carried) < len(outputs) else set()


def _match_names(actual: Values, expected: Values, their_state: set[str], pairing: Pairing) -> tuple[Values, Values]:
    """Lone outputs pair whatever their names. State that only one side gives out doesn't count."""
    pairing.has_their_state_unpaired = not their_state <= actual.keys()
    expected = {name: value for name, value in expected.items() if name in actual or name not in their_state}
    state = {name for name in actual if name in pairing.carried and (name in their_state or name not in expected)}
    answers = [[name for name in side if name not in state] for side in (actual, expected)]
    if not len(answers[0]) == len(answers[1]) == 1 or answers[0] == answers[1]:
        return actual, expected
    (own,), (other,) = answers
    name, alias = (other, own) if own == "output" else (own, other)  # `output` is only what a bare array is called.
    pairing.aliases = {new: old for new, old in pairing.aliases.items() if new != own} | {name: alias}
    return _rename(actual, {own: name}), _rename(expected, {other: name})


def _rename(actual: Values, rename: Mapping[str, str]) -> Values:
    for old in rename.keys() - actual.keys():
        raise DataError(f"`rename` names {old!r}, which is not an output; {suggest(old, actual)}")
    renamed = {rename.get(name, name): value for name, value in actual.items()}
    if len(renamed) < len(actual):
        raise DataError("`rename` gives an output the name of another")
    return renamed


def _to_unread(output: Any) -> Unread | None:
    return output if isinstance(output, Unread) else Unread.whole(output) if isinstance(output, Source) else None


def _read_alone(output: Any, pairing: Pairing) -> Any:
    if isinstance(output, Gathered):
        return output.join()[0]
    if (unread := _to_unread(output)) is None:
        return output
    if pairing.batch.samples.labels is None:
        pairing.notices += unread.source.doubt_titles()
    return unread.read(UNKNOWN)


def _read_both(name: str, actual: Any, expected: Any, pairing: Pairing) -> tuple[Value, Value]:
    """The side that knows more of its shape leads, and the other takes what it lacks from that one."""
    if actual is UNJUDGED or expected is UNJUDGED:
        return UNJUDGED, UNJUDGED
    if isinstance(actual, Gathered):
        actual = actual.join()[0]
    if isinstance(expected, Gathered):
        is_settled, (expected, unpadded) = expected.has_other_lengths, expected.join(actual)
        if is_settled:
            pairing.unpadded[name] = unpadded
    own, other = _to_unread(actual), _to_unread(expected)
    if _is_tensor(other.source if other else expected):
        actual = dtypes.as_matrix(actual)
    if _is_tensor(own.source if own else actual):
        expected = dtypes.as_matrix(expected)
    if own and other:
        leader = own if own.source.extent > other.source.extent else other
        dtype = _choose_dtype(own.source, other.source)
        led = leader.read(TensorInfo(dtype=dtype, as_typed=True))
        like = dataclasses.replace(TensorInfo.of(led, as_typed=True), dtype=dtype)
        actual, expected = (led, other.read(like)) if leader is own else (own.read(like), led)
        pairing.notices += warn_of_same_file(name, own.source, other.source)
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


def _choose_dtype(actual: Source, expected: Source) -> DType | None:
    """Choose for a stored side that states none. Nothing tells between raw bytes and bare numbers."""
    for source in (actual, expected):
        if source.own_dtype is not None:
            return source.own_dtype
    own, other = actual.natural_dtype, expected.natural_dtype
    if own is None or other is None:
        return None
    return other if own in (np.int64, np.bool_) else own  # Whole numbers fit whatever the other side is.


def warn_of_same_file(name: str, actual: Source, expected: Source) -> list[Notice]:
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
