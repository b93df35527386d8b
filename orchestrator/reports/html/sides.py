"""Set a case's two sides beside each other, fact by fact."""

from typing import NamedTuple

from orchestrator.records.results import CaseResult, PartRecord, SideRecord
from orchestrator.reports.phrases import describe_far_end

_DIGEST_SHOWN = 12
_OF_A_SERVER = {"model": "served model", "software": "server", "answered_as": "answered as"}


class SideFacts(NamedTuple):
    name: str
    facts: tuple[tuple[str, str], ...]


def list_sides(case: CaseResult) -> tuple[SideFacts, ...]:
    """List the sides that a case has."""
    used = {"model": case.used, "reference": case.reference_used}
    sides = (SideFacts(name, tuple(_gather_facts(case.stated.get(name, {}), used[name]).items())) for name in used)
    return tuple(side for side in sides if side.facts)


def align_facts(sides: tuple[SideFacts, ...]) -> dict[str, list[str]]:
    """Return each fact's value on each side, or its single value where they agree."""
    facts = [dict(side.facts) for side in sides]
    return {name: list(dict.fromkeys(each.get(name, "–") for each in facts)) for side in facts for name in side}


def _gather_facts(stated: dict[str, str], used: SideRecord | None) -> dict[str, str]:
    """Gather a side's facts. What really ran counts for more than what was asked for."""
    if used is None:
        return stated
    found = {
        "model": stated.get("model") or used.model,
        "sha256": used.model_sha256 and used.model_sha256[:_DIGEST_SHOWN],
        "revision": used.revision,
        **{name: _describe_part(part) for name, part in used.parts.items()},
        "runtime": f"{used.runtime} {used.version or ''}".strip(),
        "device": used.device,
        "precision": used.precision,
        **{_OF_A_SERVER.get(name, name): fact for name, fact in used.server.items()},
        "ran with": describe_far_end(used) if used.environment else None,
    }
    facts = {name: value for name, value in found.items() if value}
    return facts | {name: value for name, value in stated.items() if name not in facts}


def _describe_part(part: PartRecord) -> str:
    revision = f", revision {part.revision}" if part.revision else ""
    return f"{part.model.rpartition('/')[2]}, sha256 {(part.model_sha256 or '')[:_DIGEST_SHOWN]}{revision}"
