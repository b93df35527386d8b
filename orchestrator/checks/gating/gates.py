"""Define the limits that `top_k` and any metric take, and the figures that they apply to."""

import math
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from orchestrator import plugins
from orchestrator.common.dtypes import Array
from orchestrator.common.wording import describe_bound, describe_stance, format_figure, format_percent
from orchestrator.records.results import OF_THE_REFERENCE, Margin

Figure = Literal["value", "relative", "drop"]
_SUBJECTS = {
    "value": "the {name} is {}",
    "relative": "the model reaches {} of the reference's score",
    "drop": "the drop is {}",
}
_ROUNDING = 1e-12  # Relative. Limits include their ends, and 0.03 − 0.02 isn't 0.01 in floats.


def _as_fraction(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return float(Decimal(value.strip().removesuffix("%")) / (100 if value.strip().endswith("%") else 1))
    except ArithmeticError:
        raise ValueError('must be a number such as 0.015, or a percentage such as "1.5%"') from None


Limit = Annotated[
    float, Field(allow_inf_nan=False, strict=True), BeforeValidator(_as_fraction, json_schema_input_type=float | str)
]


class Gate(NamedTuple):
    key: str
    figure: Figure
    is_floor: bool
    limit: float
    share_name: str | None = None  # What a `value` is called, if it reads best as a percentage.

    @property
    def is_share(self) -> bool:
        return self.figure == "relative" or self.share_name is not None

    def admits(self, figure: float) -> bool:
        is_within = figure >= self.limit if self.is_floor else figure <= self.limit
        return is_within or math.isclose(figure, self.limit, rel_tol=1000 * _ROUNDING)

    def show(self, figure: float) -> str:
        return format_percent(figure, self.limit) if self.is_share else format_figure(figure, self.limit)

    def build_margin(self, figure: float, bound: float | None) -> Margin:
        return Margin(
            figure=OF_THE_REFERENCE if self.figure == "relative" else self.share_name or self.figure,
            value=figure,
            limit=self.limit,
            holds=self.admits(figure if bound is None else bound),
            is_floor=self.is_floor,
            is_share=self.is_share,
            bound=bound,
        )

    def describe(self, margin: Margin, confidence: float | None) -> str:
        """Say what was measured, and how that stands to this gate."""
        limit = f"{100 * self.limit:.10g}%" if self.is_share else f"{self.limit:.10g}"
        stance = describe_stance(self.key, limit, holds=margin.holds, is_floor=self.is_floor)
        found = _SUBJECTS[self.figure].format(self.show(margin.value), name=self.share_name or "value")
        if confidence and margin.bound is not None:
            found += describe_bound(confidence, self.show(margin.bound), holds=margin.holds, is_floor=self.is_floor)
        elif self.figure == "value":  # The message starts with the number.
            return f"the {self.share_name or 'value'} {stance}"
        return f"{found}, which {stance}"


_GATES: dict[str, tuple[Figure, bool]] = {
    "min": ("value", True),
    "max": ("value", False),
    "min_relative": ("relative", True),
    "max_relative": ("relative", False),
    "max_drop": ("drop", False),
}


class Gates(plugins.Options):
    """A check validates these with its metric's class as the context."""

    min: Limit | None = Field(None, description="The lowest value that passes.")
    max: Limit | None = Field(None, description="The highest value that passes.")
    min_relative: Limit | None = Field(
        None, description="The lowest share of the reference's value, where higher is better."
    )
    max_relative: Limit | None = Field(
        None, description="The highest share of the reference's value, where lower is better."
    )
    max_drop: Limit | None = Field(None, description="By how much the value may be worse than the reference's.")
    confidence: Limit | None = Field(None, description="Judge one-sided bounds at this level.")

    @model_validator(mode="after")
    def _require_a_gate(self, info: ValidationInfo) -> Self:
        higher_is_better = getattr(info.context, "higher_is_better", True)
        end, other_end = ("min", "max") if higher_is_better else ("max", "min")
        if getattr(self, f"{other_end}_relative") is not None:
            better = "higher" if higher_is_better else "lower"
            raise ValueError(f"{better} is better for this metric, so its relative gate is `{end}_relative`")
        if not self.stated:
            raise ValueError(f"a metric needs a gate: `{end}` or, with a reference, `{end}_relative` or `max_drop`")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`")
        if self.confidence is not None and not 0.5 <= self.confidence <= 0.9999:
            raise ValueError("`confidence` must lie between 0.5 and 0.9999")
        return self

    @property
    def stated(self) -> list[Gate]:
        return [Gate(key, *kind, getattr(self, key)) for key, kind in _GATES.items() if getattr(self, key) is not None]

    @property
    def compare_sides(self) -> list[str]:
        """Return the keys of the gates that need a reference."""
        return [gate.key for gate in self.stated if gate.figure != "value"]

    @property
    def only_compare_sides(self) -> bool:
        return len(self.compare_sides) == len(self.stated)


def compute_figures(value: Array, reference: Array | None, *, higher_is_better: bool) -> dict[Figure, Array]:
    """Compute each figure, element by element. `relative` is NaN unless the reference is above 0."""
    if reference is None:
        return {"value": value}
    value_or_equal = np.where(np.isclose(value, reference, rtol=_ROUNDING, atol=0), reference, value)
    return {
        "value": value,
        "relative": value_or_equal / np.where(reference > 0, reference, np.nan),
        "drop": reference - value_or_equal if higher_is_better else value_or_equal - reference,
    }
