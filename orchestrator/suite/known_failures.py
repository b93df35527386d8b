"""Read and update the file of known failures, which maps exact ids to `xfail`."""

from collections.abc import Mapping
from pathlib import Path

import yaml
from pydantic import ValidationError

from orchestrator.common.masking import mask
from orchestrator.plan.keys import KEY_TYPES, Xfail, get_adapter
from orchestrator.plan.mistakes import explain
from orchestrator.suite.document import Document
from orchestrator.suite.problems import Problem, SuiteError
from orchestrator.system.safe_files import rewriting

_AT_FIRST = " | at first: "
_HEADING = "# Cases that are expected to fail. `orchestrator run --update-known-failures` keeps this true.\n"


def read_known_failures(path: Path, problems: set[Problem]) -> dict[str, Xfail]:
    return _read_entries(Document(path, problems)) if path.exists() else {}


def _read_entries(document: Document) -> dict[str, Xfail]:
    if not isinstance(document.data, dict | None):
        document.report((), "known failures are a mapping of case ids to reasons")
        return {}
    entries = {}
    for case_id, value in (document.data or {}).items():
        try:
            if xfail := get_adapter("xfail").validate_python(value):
                entries[mask(case_id)] = xfail
            else:
                document.report((case_id,), "give the reason why it fails", at_key=True)
        except ValidationError as error:
            for mistake in explain(error, KEY_TYPES["xfail"], value):
                document.report((case_id, *mistake.route), mistake.message, at_key=mistake.at_key)
    return entries


def update_known_failures(path: Path, changes: Mapping[str, Xfail | None]) -> tuple[int, int]:
    """Set or, for None, drop entries, and say how many of each. The others keep their text and comments."""
    with rewriting(path) as rewrite:
        problems = set[Problem]()
        document = Document(path, problems) if path.exists() else None
        before = _read_entries(document) if document else {}
        if problems:  # It was edited during the run, and what can't be read would be lost.
            raise SuiteError(problems)
        added = {case_id: _keep_first_reason(before.get(case_id), xfail) for case_id, xfail in changes.items() if xfail}
        text = _cut_entries(document, before, changes) if document else _HEADING
        text += "".join(_format_entry(case_id, xfail) for case_id, xfail in added.items())
        rewrite.start_draft(path).write_text(text, encoding="utf-8")
    return len(added), len((changes.keys() - added.keys()) & before.keys())


def _keep_first_reason(old: Xfail | None, new: Xfail) -> Xfail:
    """Keep the first reason beside the new one, since it may be someone's own note."""
    if old is None or old.reason == new.reason:
        return new
    return new.model_copy(update={"reason": f"{new.reason}{_AT_FIRST}{old.reason.rpartition(_AT_FIRST)[2]}"})


def _cut_entries(document: Document, entries: Mapping[str, Xfail], dropped: Mapping[str, object]) -> str:
    root, lines = document.root, document.lines
    if root is None:
        return "\n".join(lines).rstrip("\n") + "\n" if "".join(lines).strip() else _HEADING
    if not isinstance(root, yaml.MappingNode) or root.flow_style or root.start_mark.column or document.has_aliases:
        # Its entries share lines or anchors, so one can't be cut out by itself.
        comments = "".join(line + "\n" for line in lines if line.startswith("#"))
        kept = (_format_entry(key, xfail) for key, xfail in entries.items() if key not in dropped)
        return (comments or _HEADING) + "".join(kept)
    ends = [key.start_mark.line for key, _ in root.value[1:]] + [len(lines)]
    cut = {
        number
        for (key, _), end in zip(root.value, ends, strict=True)
        if mask(key.value) in dropped
        for number in range(key.start_mark.line, end)
        if lines[number].strip() and not lines[number].startswith("#")
    }
    kept = (line for number, line in enumerate(lines) if number not in cut and line != "...")
    return "\n".join(kept).rstrip("\n") + "\n"


def _format_entry(case_id: str, xfail: Xfail) -> str:
    key, reason = _quote(case_id), _quote(xfail.reason)
    key = f"? {key}\n" if len(key) > 1000 else key
    fields = [] if xfail.when == "failed" else [f"when: {xfail.when}"]
    if isinstance(xfail.checks, dict):
        fields.append(f"checks: {{{', '.join(f'{_quote(title)}: {kind}' for title, kind in xfail.checks.items())}}}")
    elif xfail.checks:
        fields.append(f"checks: [{', '.join(map(_quote, xfail.checks))}]")
    return f"{key}: {{{', '.join(fields)}, reason: {reason}}}\n" if fields else f"{key}: {reason}\n"


def _quote(text: str) -> str:
    """Quote every text: PyYAML would leave `1e3` plain, which YAML 1.2 reads as a number."""
    return yaml.safe_dump(mask(text), default_style='"', width=2**31 - 1, allow_unicode=True).strip()
