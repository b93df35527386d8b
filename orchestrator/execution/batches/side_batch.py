"""A case's batch holds its samples once, and the inputs that each side takes for them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array, Labels, PerSample, Values
from orchestrator.datasets.batches import InputForm, Samples, count_rows
from orchestrator.execution.batches.token_mask import read_token_mask, select_token_inputs, still_holds
from orchestrator.execution.on_host.placed_call import Guarding
from orchestrator.tensors.plain.token_inputs import IDS, MASK
from orchestrator.tensors.sources import Unread


class SideBatch(NamedTuple):
    """This is the data for one call of one side, before its `Feed` adapts that to the model."""

    inputs: Values
    samples: Samples
    form: InputForm = InputForm()
    real: Array | None = None  # It is [rows, tokens], and false at padding.
    mask_name: str = MASK  # `real` is read from this input.
    constants: frozenset[str] = frozenset()  # The first axis of these inputs doesn't count rows, whatever its size.
    may_be_filled: bool = False  # Copies of its last row may bring it up to a model's fixed size.
    guarding: Guarding | None = None  # In a sweep, the model's inputs lie between guard zones.

    @property
    def rows(self) -> int:
        """A hook may have made another number of rows than `samples` has."""
        return count_rows(self.inputs)

    @property
    def ids(self) -> Array | None:
        """These are its token ids, if it has a table of them."""
        ids = self.inputs.get(IDS)
        return ids if isinstance(ids, np.ndarray) and ids.ndim == 2 and ids.size and ids.dtype.kind in "iu" else None

    def list_row_inputs(self) -> list[str]:
        """Return the inputs that have a row for each sample. The others, such as a sample rate, hold for all."""
        rows = self.rows
        return [
            name
            for name, value in self.inputs.items()
            if isinstance(value, PerSample) or (has_rows(value, rows) and name not in self.constants)
        ]

    def replace_inputs(self, inputs: Values) -> "SideBatch":
        """Read the padding from the new inputs. If they have no mask, the old one holds for as long as it fits."""
        real = read_token_mask(inputs[self.mask_name]) if self.mask_name in inputs else self.real
        if real is None or len(real) != count_rows(inputs):
            fits = False
        elif self.mask_name in inputs:
            fits = bool(select_token_inputs(inputs, real, but=self.mask_name))
        else:
            fits = still_holds(real, self.inputs, inputs)
        return self._replace(inputs=inputs, real=real if fits else None)

    def take_rows(self, order: Array) -> "SideBatch":
        """Return these rows, in this order. Of the samples, only what hooks and scores need follows them."""
        inputs = self.inputs | {name: _take(self.inputs[name], order) for name in self.list_row_inputs()}
        known = {field: getattr(self.samples, field) or () for field in ("details", "scored_tokens")}
        samples = self.samples._replace(
            **{key: _take(x, order) for key, x in known.items() if x and len(x) == self.rows}
        )
        return self._replace(inputs=inputs, samples=samples, real=None if self.real is None else self.real[order])


class GroupRow(NamedTuple):
    """This says where a sample lies among the reference's own batches, which are called groups."""

    group: SideBatch
    row: int


class CaseBatch(NamedTuple):
    as_read: SideBatch  # No hook has seen it.
    for_model: SideBatch
    for_reference: SideBatch | Sequence[GroupRow]
    expected: dict[str, Unread] | None = None
    also_expected: dict[str, Unread] | None = None  # The dataset's own, where the case states `expected` too.
    actual: dict[str, Unread] | None = None  # These stored outputs stand in for a model.
    questions: Samples | None = None  # These are its samples, where the sides' rows are their choices.

    @classmethod
    def of_inputs(cls, inputs: Values, labels: Labels | None = None) -> "CaseBatch":
        """Make the batch for a comparison in which no model runs."""
        batch = SideBatch(inputs, Samples(count_rows(inputs), labels=labels))
        return cls(batch, batch, batch)

    @property
    def samples(self) -> Samples:
        return self.questions or self.for_model.samples

    def get_undivided(self, is_the_references: bool) -> SideBatch:
        """Return a side's share as one batch, which is the model's where the reference has groups."""
        own = self.for_reference
        return own if is_the_references and isinstance(own, SideBatch) else self.for_model

    def find_input(self, name: str) -> Any:
        """Look after `preprocess` and then before it. Return None if there is no such input."""
        return self.for_model.inputs.get(name, self.as_read.inputs.get(name))


def has_rows(value: object, rows: int) -> bool:
    return isinstance(value, np.ndarray) and value.shape[:1] == (rows,)


def _take(rows: Any, order: Array) -> Any:
    return rows[order] if isinstance(rows, np.ndarray) else PerSample(rows[i] for i in order)
