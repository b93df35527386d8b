"""Put a search's units and steps into the record."""

import math
from collections.abc import Mapping

from orchestrator.analysis.graphs.units import Region
from orchestrator.analysis.mend.costs import Costs
from orchestrator.analysis.mend.ranking import Ranking
from orchestrator.analysis.mend.search import Kept, Search
from orchestrator.records.analyses import KeptUnit, Mended, MendStep


def describe_units(
    found: Mended, kept: Kept | None, regions: Mapping[str, Region], ranking: Ranking, costs: Costs
) -> None:
    found.units, found.low_precision = len(regions), {"model": costs.describe_low_precision(())}
    if kept is None:
        return
    found.low_precision["mended"] = costs.describe_low_precision({unit.tensor for unit in kept})
    found.kept = [
        KeptUnit(
            **unit._asdict(),
            node=regions[unit.tensor].main_node.name or unit.tensor,
            op_type=regions[unit.tensor].main_node.op_type,
            harm=math.sqrt(ranking.get_harm(unit)),
            bytes=costs.count_bytes(unit),
            arithmetic=costs.measure_arithmetic(unit),
        )
        for unit in sorted(kept, key=lambda unit: (-ranking.get_harm(unit), unit))
    ]
    if not all(regions[unit.tensor].main_node.name for unit in kept):
        found.notes.append("Some of the source's nodes have no names, so no quantiser can be told to leave them out.")


def describe_steps(found: Mended, search: Search, aim: float, chosen: Kept | None) -> None:
    """Every step is shown by the one gate that the model missed by most."""
    gate = next((attempt.use for attempt in search.attempts if attempt.use.figure), None)
    found.gate = gate.title if gate else None
    for attempt in search.attempts:
        margins = attempt.checks[gate.title].margins if gate and gate.title in attempt.checks else []
        step = MendStep(
            units=len(attempt.kept),
            bytes=found.bytes.model + attempt.added_bytes,
            margin=next((margin for margin in margins if gate and margin.figure == gate.figure), None),
            allowance_used=attempt.use.share,
            is_enough=attempt.use.is_within(aim),
            is_chosen=attempt.kept == chosen,
        )
        found.steps.append(step)
