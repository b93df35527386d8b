"""Put a search's units and steps into the record."""

import math
from collections.abc import Mapping

from orchestrator.analysis.graphs.units import Region, Unit
from orchestrator.analysis.mend.costs import Costs
from orchestrator.analysis.mend.exclusions import Exclusions
from orchestrator.analysis.mend.ranking import Ranking
from orchestrator.analysis.mend.search import Kept, Search
from orchestrator.records.analyses import KeptUnit, Mended, MendedPart, MendStep


def describe_units(
    found: Mended, kept: Kept | None, regions: Mapping[Unit, Region], ranking: Ranking, costs: Costs
) -> None:
    found.units, found.low_precision = len(regions), {"model": costs.describe_low_precision(())}
    if kept is None:
        return
    found.low_precision["mended"] = costs.describe_low_precision(kept)
    found.kept = [
        KeptUnit(
            **unit._asdict(),
            node=regions[unit.whole].main_node.name or unit.tensor,
            op_type=regions[unit.whole].main_node.op_type,
            harm=math.sqrt(ranking.get_harm(unit)),
            bytes=costs.count_bytes(unit),
            arithmetic=costs.measure_arithmetic(unit),
        )
        for unit in sorted(kept, key=lambda unit: (-ranking.get_harm(unit), unit))
    ]
    if not all(regions[unit.whole].main_node.name for unit in kept):
        found.notes.append("Some of the source's nodes have no names, so no quantiser can be told to leave them out.")


def describe_exclusions(found: Mended, by_part: dict[str, Exclusions]) -> None:
    if "" in by_part:
        found.exclude, found.extra_options = by_part[""]
    else:
        found.parts = {part: MendedPart(exclude=x.nodes, extra_options=x.extra_options) for part, x in by_part.items()}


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
