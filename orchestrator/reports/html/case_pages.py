"""Pack the markup of every case into pages that the script unpacks only when one of their cases is opened."""

import base64
import json
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import pydantic_core

from orchestrator.common.wording import shorten
from orchestrator.records.explanations import Explanation
from orchestrator.records.results import CaseResult, Check

_PAGE_CHARACTERS = 200_000
_PLAIN_BYTES = 300_000  # So much is left unpacked, which spares a small report the wait.
# The pages of 10,000 cases may take this much. Room is kept for the later cases, but the first are always whole.
_ALL_BYTES, _ALWAYS_WHOLE_BYTES = 5_500_000, 2_000_000
_BYTES_IN_SHORT, _BYTES_IN_OUTLINE = 1000, 330  # These are the most that one case may take.
_LEFT_OUT = "to keep this page small, part of its evidence is left out; `results.json` or a rerun shows it all"
_ABOUT_THE_ROWS = {"totals", "answers_are_words", "words_are_normalised", "answers_are_orders"}
Page = list[tuple[str, str]] | str  # It holds ids with their markup, or is packed.


def pack_if_large(data: Any, room: int = _PLAIN_BYTES) -> Any:
    """Return the data itself, or its JSON, deflated and in base64."""
    try:
        text = pydantic_core.to_json(data)  # It is several times as quick as `json`.
    except pydantic_core.PydanticSerializationError:  # A path that isn't UTF-8 holds lone surrogates.
        text = json.dumps(data).encode()
    return data if len(text) <= room else base64.b64encode(zlib.compress(text)).decode()


def paginate(cases: Sequence[CaseResult], markup_of: Callable[[CaseResult], str]) -> tuple[list[Page], dict[str, int]]:
    """Return the pages, and the page of each id. The cases that come first are the last to be cut short."""
    pages: list[Page] = []
    places: dict[str, int] = {}
    page: list[tuple[str, str]] = []
    characters = spent = 0
    for i, case in enumerate(cases):
        room = (_ALL_BYTES - spent) / min(len(cases) - i, 10_000)
        if spent > _ALWAYS_WHOLE_BYTES and room < _BYTES_IN_SHORT:
            short = _shorten_evidence(case) if room > _BYTES_IN_OUTLINE else _outline(case)
            case = case if short == case else short.model_copy(update={"notes": [*short.notes, _LEFT_OUT]})
        markup, places[case.id] = markup_of(case), len(pages)
        page.append((case.id, markup))
        characters += len(markup)
        if characters > _PAGE_CHARACTERS or i == len(cases) - 1:
            pages.append(pack_if_large(page, 0 if pages else _PLAIN_BYTES))
            spent += len(pages[-1]) if isinstance(pages[-1], str) else characters
            page, characters = [], 0
    return pages, places


def _shorten_evidence(case: CaseResult) -> CaseResult:
    def keep_a_few_rows(check: Check) -> Check:
        if (why := check.explanation) is None:
            return check
        rows: dict[str, Any] = {name: getattr(why, name)[:3] for name in ("worst", "samples", "tokens", "partings")}
        short = Explanation(**rows, **why.model_dump(include=_ABOUT_THE_ROWS))
        return check.model_copy(update={"explanation": short})

    checks = [keep_a_few_rows(check) for check in _sort_failed_first(case)[:12]]
    sweep = case.sweep and case.sweep.model_copy(update={"passing": {}, "failing": {}})
    log_tail = case.log_tail and case.log_tail[-600:]
    return case.model_copy(update={"checks": checks, "log_tail": log_tail, "sweep": sweep})


def _outline(case: CaseResult) -> CaseResult:
    """Cut a case down to an outline. Its files and the command that reruns it stay."""
    checks = [
        check.model_copy(update={"explanation": None, "metrics": {}, "message": shorten(check.message, 200)})
        for check in _sort_failed_first(case)[:2]
    ]
    message = "" if case.status == "failed" and checks else shorten(case.message, 200)
    texts = {name: [shorten(each, 100) for each in getattr(case, name)[:1]] for name in ("warnings", "notes")}
    gone: dict[str, Any] = dict.fromkeys(("log_tail", "description", "benchmark", "sweep")) | {
        "stated": {},
        "moved": [],
    }
    return case.model_copy(update={"checks": checks, "message": message, **texts, **gone})


def _sort_failed_first(case: CaseResult) -> list[Check]:
    return sorted(case.checks, key=lambda check: check.passed)
