"""A worker keeps some files from case to case. So that a watch hears of them in each, they are looked at again."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from orchestrator.environments.packages import hash_local_package
from orchestrator.execution.job import Job
from orchestrator.model_files.checkpoint import list_settings_files
from orchestrator.plan.encoding import list_paths
from orchestrator.plan.plans import SidePlan
from orchestrator.receipts.reads import Read
from orchestrator.receipts.watch import Watch
from orchestrator.specs.paths import CheckpointName, is_on_hub
from orchestrator.system.fingerprint import hash_contents
from orchestrator.user_code.imports import IMPORTER


@contextlib.contextmanager
def taking_stock(job: Job, watch: Watch) -> Iterator[None]:
    """Add to the findings an inventory of what the case reads in the block."""
    watch.begin_case(job.task.folder, job.task.artefacts)
    named = [path for field, text in job.task.plan.items() for path in list_paths(field, text) if not is_on_hub(path)]
    with watch.collecting() as reads:
        for path in named:
            for file in list_settings_files(path) if isinstance(path, CheckpointName) else [Path(path)]:
                file.exists()
        for path in (path for path in job.plan.files or () if not is_on_hub(path)):
            hash_contents(path)
        for side in job.plan.sides:
            look_at_environment(side, watch)
        yield
    if job.task.takes_stock:
        with watch.looking_away():
            code = IMPORTER.find_code_of(named)
        job.findings.inventory = watch.take_inventory(reads, code)


def look_at_environment(side: SidePlan, watch: Watch) -> None:
    """What its Python imports shows in the trace, but not what decides which Python that is."""
    if spec := side.environment:
        watch.add([Read("variable", "PATH")])
        shutil.which(spec.python or "")
        for package in spec.packages or ():
            hash_local_package(package)
