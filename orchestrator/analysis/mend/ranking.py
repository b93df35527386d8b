"""Put the units in the order in which they go back to float: the most harm for their cost first."""

import math
import statistics
from collections.abc import Collection, Container, Mapping, Sequence

import onnx_ir as ir

from orchestrator.analysis.graphs.harm import HarmMeter, HarmSample
from orchestrator.analysis.graphs.units import Region, Unit
from orchestrator.analysis.mend.budget import Budget
from orchestrator.analysis.mend.costs import Costs


class Ranking:
    """A harm is a squared relative error, so the harms of several units add up, roughly."""

    def __init__(self, regions: Mapping[Unit, Region], varying: Container[ir.Value], costs: Costs) -> None:
        self._costs, self._whole = costs, list(regions)
        self._split = [unit.activations for unit, x in regions.items() if x.can_keep_weights_small(varying)]
        self._measured: dict[Unit, float] = {}  # They are as `HarmMeter.measure` gives them.
        self._alone = dict.fromkeys([*self._whole, *self._split], 0.0)

    def has_units_in(self, part: str) -> bool:
        return any(unit.part == part for unit in self._whole)

    def measure(
        self, meter: HarmMeter, samples: Sequence[HarmSample], budget: Budget, part: str = "", total: float = math.inf
    ) -> None:
        """With too few evaluations for each unit, neighbours are measured together, in half of those that are left.

        Parts have different outputs. So the harms within one are scaled to its `total`, on the logits.
        """
        known = {Unit(region.unit, "all", part) for region in meter.regions}
        kinds = [[unit for unit in units if unit.whole in known] for units in (self._whole, self._split)]
        size = max(math.ceil(sum(map(len, kinds)) / max(budget.left / 2, 1)), 1)
        groups = [units[i : i + size] for units in kinds for i in range(0, len(units), size)]
        harms: dict[Unit, float] = {}
        for done, group in enumerate(groups):
            budget.spend(f"measuring the harm of each unit{part and f' of the {part}'}: {done:,} of {len(groups):,}")
            harms |= dict.fromkeys(group, meter.measure(samples, group) / len(group))
        together = sum(harms[unit] for unit in kinds[0])
        scale = total / together if 0 < together < math.inf and 0 < total < math.inf else 1
        self._measured |= {unit: max(self._measured.get(unit, 0), harm * scale) for unit, harm in harms.items()}
        # A unit in a loop, or in a branch that no sample's first call takes, gets a middling place.
        typical = statistics.median(self._measured.values() or [1])
        self._alone = {unit: self._measured.get(unit, typical) for unit in self._alone}

    def get_harm(self, unit: Unit) -> float:
        """Return the harm that this unit takes away, if it is the only one of its tensor that is kept."""
        whole = self._alone[unit.whole]
        if unit.scope == "all":
            return whole
        return 0 if self._alone[unit] == math.inf else max(whole - self._alone[unit], 0)

    def measure_harm_left(self, kept: Collection[Unit]) -> float:
        kept = set(kept)
        left = (x.activations if x.activations in kept else x for x in self._whole)
        return sum(self._alone[unit] for unit in left if unit.whole not in kept)

    def list_in_order(self) -> list[Unit]:
        worth = {unit: self.get_harm(unit) / self._costs.weigh([unit]) for unit in self._alone}
        for unit in self._split:
            whole = unit.whole
            if worth[unit] > worth[whole]:  # The weights then add only their own harm, for only their bytes.
                worth[whole] = self._alone[unit] / (self._costs.weigh([whole]) - self._costs.weigh([unit]))
            else:
                del worth[unit]
        return sorted(worth, key=lambda unit: (-worth[unit], self._costs.weigh([unit])))
