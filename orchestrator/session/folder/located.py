"""What `locate` leaves in a run's folder, and the link to it from the run's summary."""

import contextlib
from pathlib import Path

from pydantic import ValidationError

from orchestrator.common.errors import UsageError
from orchestrator.records.analyses import Located
from orchestrator.session.folder.out_folder import HTML, LOCATE_HTML, LOCATE_JSON, OutFolder, write_whole
from orchestrator.session.folder.own_files import is_ours


def update_link(folder: Path) -> None:
    """The summary links to the page that is there now, or to none."""
    from orchestrator.reports.html import locate_html

    found = None
    with contextlib.suppress(OSError, ValidationError):
        if is_ours(folder / LOCATE_HTML):
            found = Located.model_validate_json((folder / LOCATE_JSON).read_bytes())
    # A run that holds the folder is about to replace both.
    with contextlib.suppress(UsageError), contextlib.closing(OutFolder(folder)):
        if is_ours(folder / HTML):
            summary = (folder / HTML).read_bytes().decode()
            if (linked := locate_html.set_link(summary, found)) != summary:
                write_whole(folder / HTML, [linked])
