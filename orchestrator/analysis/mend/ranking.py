"""Put the units in the order in which they go back to float: the most harm for their cost first."""

import math
from collections.abc import Collection, Sequence

from orchestrator.analysis.graphs.harm import HarmMeter, HarmSample
from orchestrator.analysis.graphs.units import Unit
from orchestrator.analysis.mend.budget import Budget
from orchestrator.analysis.mend.costs import Costs


class Ranking:
    """A harm is a squared relative error, so the harms of several units add up, roughly."""

    def __init__(self, meter: HarmMeter, costs: Costs) -> None:
        self._meter, self._costs = meter, costs
        self._whole = [Unit(region.tensor) for region in meter.regions]
        self._split = [Unit(x.tensor, "activations") for x in meter.regions if x.can_keep_weights_small(meter.varying)]
        self._alone = dict.fromkeys([*self._whole, *self._split], 0.0)  # As `HarmMeter.measure` gives them.

    def measure(self, samples: Sequence[HarmSample], budget: Budget) -> None:
        """With too few evaluations for each unit, neighbours are measured together, in half of those that are left."""
        size = math.ceil(len(self._alone) / max(budget.left / 2, 1)) if budget.left < math.inf else 1
        groups = [units[i : i + size] for units in (self._whole, self._split) for i in range(0, len(units), size)]
        for done, group in enumerate(groups):
            budget.spend(f"measuring the harm of each unit: {done:,} of {len(groups):,}")
            harm = self._meter.measure(samples, group) / len(group)
            self._alone |= {unit: max(self._alone[unit], harm) for unit in group}

    def get_harm(self, unit: Unit) -> float:
        """Return the harm that this unit takes away, if it is the only one of its tensor that is kept."""
        whole = self._alone[Unit(unit.tensor)]
        if unit.scope == "all":
            return whole
        return 0 if self._alone[unit] == math.inf else max(whole - self._alone[unit], 0)

    def measure_harm_left(self, kept: Collection[Unit]) -> float:
        kept = set(kept)
        left = (Unit(x.tensor, "activations") if Unit(x.tensor, "activations") in kept else x for x in self._whole)
        return sum(self._alone[unit] for unit in left if Unit(unit.tensor) not in kept)

    def list_in_order(self) -> list[Unit]:
        worth = {unit: self.get_harm(unit) / self._costs.weigh([unit]) for unit in self._alone}
        for unit in self._split:
            whole = Unit(unit.tensor)
            if worth[unit] > worth[whole]:  # The weights then add only their own harm, for only their bytes.
                worth[whole] = self._alone[unit] / (self._costs.weigh([whole]) - self._costs.weigh([unit]))
            else:
                del worth[unit]
        return sorted(worth, key=lambda unit: (-worth[unit], self._costs.weigh([unit])))
