"""Loads a case's models, and keeps the latest ones loaded."""

import dataclasses
import json
import time
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator import user_code
from orchestrator.data import hub
from orchestrator.data.cache import file_digest
from orchestrator.data.paths import require_file
from orchestrator.errors import CaseError, DataError
from orchestrator.execution.job import Job
from orchestrator.execution.task import DOWNLOADING, IMPORTING
from orchestrator.results import Side
from orchestrator.runtimes.base import RUNTIMES, Request, Runtime, default_runtime
from orchestrator.suite.messages import explain
from orchestrator.suite.sides import SideSpec

_MOST_MODELS = 8
_MOST_BYTES = 2**30  # As their files weigh.


@dataclass(slots=True)
class Loaded:
    runtime: Runtime
    used: Side
    load_ms: float
    file_bytes: int
    key: tuple[Any, ...]


_loaded: OrderedDict[tuple[Any, ...], Loaded] = OrderedDict()


def load(job: Job, spec: SideSpec, role: str, *, keep: bool = True) -> Loaded:
    threads = spec.threads or job.task.threads
    options_text = json.dumps(spec.options, sort_keys=True) if spec.options else ""
    key = (str(spec.model), spec.runtime, spec.device, threads, options_text, job.task.folder)
    if key in _loaded:
        _loaded.move_to_end(key)
        return _loaded[key]
    # The device comes first: nothing is downloaded or built for a case that can't run here.
    options = require_available(job, spec.runtime, spec) if spec.runtime else None
    model = job.local_model(spec.model)
    job.enter(f"loading the {role}", "load")
    name = spec.runtime or default_runtime(model)
    options = options or require_available(job, name, spec)
    job.enter(f"loading the {role}", "load")
    from_hub = str(spec.model).startswith("hf://")
    if from_hub and (beside := RUNTIMES[name].files_needed(Path(model), options, Path(job.task.folder))):
        job.enter(DOWNLOADING, "load")
        model = str(hub.with_files_beside(str(spec.model), beside))
        job.enter(f"loading the {role}", "load")
    file = _checked_file(model)
    size = file.stat().st_size if file else 0
    if keep:
        _make_room(size)
    request = Request(model, spec.device, threads, options, Path(job.task.folder))
    if timing := job.case.benchmark:
        takes_turns = role != "model" or timing.max_ratio is not None
        request = dataclasses.replace(request, requests=timing.requests, takes_turns=takes_turns)
    started = time.perf_counter()
    runtime = RUNTIMES[name](request)
    load_ms = 1000 * (time.perf_counter() - started)
    used = Side(
        runtime=name,
        version=runtime.version(),
        device=runtime.device,
        precision=runtime.precision,
        model=spec.model if isinstance(spec.model, str) else model or None,
        model_sha256=file and file_digest(file),
    )
    loaded = Loaded(runtime, used, load_ms, size, key)
    if keep:
        _loaded[key] = loaded
    return loaded


def require_available(job: Job, name: str, spec: SideSpec) -> Any:
    """Returns the runtime's options, validated."""
    job.enter(IMPORTING, "load")
    kind = RUNTIMES[name]
    try:
        options = kind.Options.model_validate(spec.options)
    except ValidationError as error:
        mistakes = "; ".join(message for _, message, _ in explain(error, kind.Options, spec.options))
        raise CaseError("load", f"options of runtime {name}: {mistakes}") from None
    kind.framework()
    kind.require_device(spec.device, options)
    return options


def _checked_file(model: str) -> Path | None:
    path = user_code.file_of(model)
    if not model or path.is_dir():
        return None
    try:
        require_file(path)
    except DataError as error:
        raise CaseError("load", str(error)) from None
    return path


def _make_room(size: int) -> None:
    while _loaded and (
        len(_loaded) >= _MOST_MODELS or size + sum(x.file_bytes for x in _loaded.values()) > _MOST_BYTES
    ):
        _loaded.popitem(last=False)
