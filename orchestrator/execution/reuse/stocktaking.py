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
from orchestrator.system.fingerprint import find_named_paths, hash_contents
from orchestrator.user_code.imports import IMPORTER


@contextlib.contextmanager
def taking_stock(job: Job, watch: Watch) -> Iterator[None]:
    """Add to the findings an inventory of what the case reads in the block."""
    arguments = [find_arguments(job, side) for side in job.plan.sides if side.code]
    watch.begin_case(job.task.folder, job.task.artefacts, {path: x for each in arguments for path, x in each.items()})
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
            code = [file for each in IMPORTER.find_code_of(named).values() for file in each.files]
        # A hook, or a side without such an argument, may go by a default.
        are_all = arguments and len(arguments) == sum(path.endswith(".py") for path in named)
        stated = set.intersection(*(set(each.values()) for each in arguments)) if are_all else set()
        job.findings.inventory = watch.take_inventory(reads, code, stated)


def find_arguments(job: Job, side: SidePlan) -> dict[str, str]:
    """Map each path that a side's `args` name to the name of that argument."""
    args, folders = side.options.get("args"), {Path(job.task.folder), Path.cwd()}
    items = args.items() if isinstance(args, dict) else ()
    return {str(path): name for name, value in items for folder in folders for path in find_named_paths(value, folder)}


def look_at_environment(side: SidePlan, watch: Watch) -> None:
    """What its Python imports shows in the trace, but not what decides which Python that is."""
    if spec := side.environment:
        watch.add([Read("variable", "PATH")])
        shutil.which(spec.python or "")
        for package in spec.packages or ():
            hash_local_package(package)
