"""A case's two sides, fact by fact."""

from typing import NamedTuple

from orchestrator.reports.phrases import far_end
from orchestrator.results import CaseResult, SideRecord

_DIGEST_SHOWN = 12


class Fact(NamedTuple):
    name: str
    values: list[str]  # One for each side, or a single one where they agree.


def side_names(case: CaseResult) -> list[str]:
    sides = {"model": case.used, "reference": case.reference_used}
    return [name for name, used in sides.items() if used or name in case.stated]


def facts_of(case: CaseResult) -> list[Fact]:
    used = {"model": case.used, "reference": case.reference_used}
    sides = [_of_a_side(case.stated.get(name, {}), used[name]) for name in side_names(case)]
    facts = []
    for name in dict.fromkeys(name for side in sides for name in side):
        values = [side.get(name, "–") for side in sides]
        facts.append(Fact(name, values[:1] if len(set(values)) == 1 else values))
    return facts


def _of_a_side(stated: dict[str, str], used: SideRecord | None) -> dict[str, str]:
    """What really ran counts for more than what was asked for."""
    if used is None:
        return stated
    found = {
        "model": stated.get("model") or used.model,
        "sha256": used.model_sha256 and used.model_sha256[:_DIGEST_SHOWN],
        "revision": used.revision,
        "runtime": f"{used.runtime} {used.version or ''}".strip(),
        "device": used.device,
        "precision": used.precision,
        "ran with": far_end(used),
    }
    facts = {name: value for name, value in found.items() if value}
    return facts | {name: value for name, value in stated.items() if name not in facts}
