"""`report` renders stored runs again, merges shards and recovers a killed run."""

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from orchestrator.common.errors import UsageError
from orchestrator.records.results import Results
from orchestrator.session.folder.out_folder import OutFolder, add_to_step_summary, name_case_folder, writing
from orchestrator.session.folder.stale_reports import retire_merged_reports
from orchestrator.session.folder.stored_runs import read_run
from orchestrator.session.shards import merge


def render_again(locations: Sequence[Path], out: Path, templates: Path | None) -> Results:
    folders = [location.parent if location.is_file() else location for location in locations]
    try:
        runs = [(location, read_run(location)) for location in locations]
        merged = merge(runs)
    except UsageError:
        retire_merged_reports(locations, out)
        raise
    with contextlib.closing(OutFolder(out)) as folder, writing(out):
        if not any(each.samefile(out) for each in folders):
            folder.retire_last_run()
        elif len(runs) > 1 or not locations[0].is_dir():
            folder.keep_last_record()
        for source, (_, run) in zip(folders, runs, strict=True):
            for case in (case for case in run.cases if case.folder):
                # The stored path isn't used, since a record from elsewhere must not name files to copy.
                name = name_case_folder(case.id)
                if (source / name).is_dir() and not source.samefile(out):
                    shutil.copytree(source / name, out / name, symlinks=True, dirs_exist_ok=True)
                folder.note_files_of(case)
        folder.publish(merged, templates)
        folder.update_locate_link()
    add_to_step_summary(merged)
    return merged
