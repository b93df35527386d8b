"""A side's model is loaded here. The latest ones stay loaded for as long as their files stay the same."""

import dataclasses
import functools
import json
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator import user_code
from orchestrator.common.errors import CaseError, DataError, StaleWorkerError, UnavailableError
from orchestrator.common.notices import Code
from orchestrator.execution.hosting import pool
from orchestrator.execution.hosting.host import Host
from orchestrator.execution.job import Job, Role
from orchestrator.execution.sides.loaded import Loaded, LoadKey, join_parts
from orchestrator.execution.sides.part_choice import find_parts_in, require_cache_taken_back
from orchestrator.execution.stage_memory import Clock
from orchestrator.model_files import hub
from orchestrator.model_files.builds import Built
from orchestrator.model_files.checkpoint import list_homes, list_settings_files
from orchestrator.plan.dependencies import list_side_files, list_weights
from orchestrator.plan.mistakes import explain_in_one_line
from orchestrator.plan.plans import SidePlan, require_possible_device, require_possible_elsewhere
from orchestrator.plan.sides import NOTHING_TO_RUN
from orchestrator.records.results import SideRecord
from orchestrator.runtimes.base import Request, Runtime
from orchestrator.runtimes.registry import choose_default_runtime, load_runtime, shorten_runtime_name
from orchestrator.specs.models import (
    BuildSpec,
    HubModel,
    LocalModel,
    NamedModel,
    PartsSpec,
    is_built_option,
    list_built_options,
    list_pieces,
    map_args,
)
from orchestrator.specs.paths import is_on_hub, require_file
from orchestrator.system.fingerprint import ABSENT, Fingerprint

_MOST_MODELS = 8
_MOST_BYTES = 2**30  # Models are weighed by their files.
Loader = Callable[..., Loaded]  # It takes what `load` does.
_loaded: OrderedDict[LoadKey, Loaded] = OrderedDict()
_seen_by_code: dict[str, str] = {}  # Earlier jobs' Python models may have read these files, with these digests.


def load(job: Job, side: SidePlan, role: Role, *, other: Loaded | None = None, keep: bool = True) -> Loaded:
    """Return a side's model, loaded. `other` is the other side's. Without `keep`, later cases load it anew."""
    try:
        loaded = _find_or_load(job, side, role, other, keep=keep)
    except UnavailableError:
        require_possible_elsewhere(job.plan)
        raise
    note_as_loaded(job, side, role, loaded)
    return loaded


def note_as_loaded(job: Job, side: SidePlan, role: Role, loaded: Loaded) -> None:
    for model in list_pieces(side.model) if job.task.commits else ():
        for url in filter(is_on_hub, model.files if isinstance(model, BuildSpec) else [str(model)]):
            job.get_commit(hub.HubFile.parse(url))  # Its warning holds for each case, whichever loaded it.
    job.reads.sides[role] = loaded.sources, loaded.used.revision or ""
    if loaded.runtime.has_an_encoder and role != "variant":
        job.homes.setdefault(role, loaded.homes)


def _find_or_load(job: Job, side: SidePlan, role: Role, other: Loaded | None, *, keep: bool) -> Loaded:
    options = json.dumps(side.options, sort_keys=True) if side.options else ""
    is_code, environment = bool(side.code), side.environment
    if environment and side.threads and is_code:  # numpy there may have no other way to hear of it.
        environment = environment.with_threads(side.threads)
    job.enter(f"loading the {role}", "load", role)
    host = pool.find_server_host(job, side) if side.server else pool.find_host(job, environment)
    keep &= host.keeps_models
    files = job.task.plan.get("files") if is_code else None
    threads = _choose_threads(job, side)
    key = LoadKey(str(side.model), side.runtime, side.device, threads, options, job.task.folder, files, host)
    if other and other.key == key and other.runtime.keeps_state:
        if twin := other.runtime.make_twin():
            return dataclasses.replace(other, runtime=twin)
        key = key._replace(is_second=True)
    loaded = _loaded.pop(key, None)
    if loaded is None or not loaded.fingerprint.is_current():
        del loaded  # It must go before its successor takes as much memory again.
        with job.watch.collecting() as reads:
            loaded = _load(job, side, role, key, keep=keep)
        loaded.reads = reads
        _keep_to_this_case(job, loaded)
    job.watch.add(loaded.reads)
    if keep and not loaded.parts:  # Each part is kept by itself, and may serve beside others.
        _loaded[key] = loaded
    return loaded


def _keep_to_this_case(job: Job, loaded: Loaded) -> None:
    """Where two names give one module, neither an earlier case nor a later one may have a part in it."""
    if any(getattr(each, "code", None) == Code.SAME_MODULE for each in loaded.runtime.warnings):
        if _seen_by_code:
            raise StaleWorkerError
        job.findings.changed_its_worker = True


def _choose_threads(job: Job, side: SidePlan) -> int | None:
    """Choose a side's threads. The worker's share of this machine's cores says nothing of another's."""
    if side.threads or side.environment is None:
        return side.threads or job.task.threads
    return side.environment.threads or (None if side.environment.launch else job.task.threads)


def _load(job: Job, side: SidePlan, role: Role, key: LoadKey, *, keep: bool) -> Loaded:
    # The device comes first: nothing is downloaded or built for a case that can't run here.
    options = _require_available(job, key.host, side.runtime, side, role) if side.runtime else None
    job.enter(f"loading the {role}", "load", role)
    if isinstance(side.model, PartsSpec):
        return _load_parts(job, side, role, key, side.model.parts, keep=keep)
    built = job.build(side.model) if isinstance(side.model, BuildSpec) else None
    named = side.model if isinstance(side.model, NamedModel) else LocalModel(str(built.model) if built else "")
    model = named.text
    name = side.runtime or choose_default_runtime(named)
    options = options or _require_available(job, key.host, name, side, role)
    kind = load_runtime(name)
    if parts := find_parts_in(job, named, kind):
        whole = _load_parts(job, side.model_copy(update={"runtime": name}), role, key, parts, keep=keep)
        return dataclasses.replace(whole, sources=_list_sources(built)) if built else whole
    builds = [built] if built else []
    if list_built_options(side.options):
        options = kind.Options.model_validate(_build_options(job, side.options, builds))
    on_hub = hub.HubFile.parse(model) if isinstance(named, HubModel) else None
    if on_hub:
        model = _download(job, on_hub, kind)
    file = _require_model_file(model)
    size = file.stat().st_size if file else _weigh_checkpoint(model)
    own = Fingerprint.take(list_side_files(job.plan, side, model, kind, Path(job.task.folder)))
    if side.code:
        _require_unchanged_since_import(job, own)
    if keep:
        _make_room(size)
    request = Request(model, side.device, key.threads, options, Path(job.task.folder))
    if timing := job.plan.benchmark:
        takes_turns = role != "model" or timing.max_ratio is not None
        request = dataclasses.replace(request, requests=timing.requests, takes_turns=takes_turns)
    args_built = [x.model if x.model.is_dir() else x.model.parent for x in builds if x is not built]
    opened = key.host.open(kind, request, map(Path, [*own.files, *(job.plan.files or ()), *args_built]))
    runtime = opened.runtime
    used = SideRecord(
        runtime=shorten_runtime_name(name),
        version=opened.version,
        device=runtime.device,
        precision=runtime.precision,
        model=named.text or None,
        model_sha256=file and own.files[str(file)],
        revision=job.get_commit(on_hub) if on_hub and on_hub.can_move else None,
        environment=key.host.facts,
    )
    if server := key.host.server:
        used.server = server  # Not a copy, since its replies add to it.
        if "model" in kind.explain_ignored_keys(side.options):  # Nothing says that the server has that file.
            used.model = used.model_sha256 = used.revision = None
    sources, fingerprint = {} if built or on_hub else own.files, own
    for each in builds:
        sources, fingerprint = sources | _list_sources(each), fingerprint | each.fingerprint
    limits = functools.cache(runtime.read_token_limits)
    return Loaded(runtime, name, used, opened.load_ms, size, fingerprint, sources, key, limits)


def _list_sources(built: Built) -> dict[str, str]:
    return {path: digest for path, digest in built.fingerprint.files.items() if digest != ABSENT}


def _load_parts(
    job: Job, side: SidePlan, role: Role, key: LoadKey, stated: Mapping[str, NamedModel | BuildSpec], *, keep: bool
) -> Loaded:
    parts: dict[str, Loaded] = {}
    for name, model in stated.items():
        try:
            part = parts[name] = _find_or_load(job, side.model_copy(update={"model": model}), role, None, keep=keep)
        except CaseError as error:
            if error.reason != "load":
                raise
            raise CaseError("load", f"the part `{name}`: {error}") from error.__cause__
        if part.parts or not part.kind.takes_parts:
            raise CaseError("load", f"the part `{name}` must be one ONNX or OpenVINO graph, and is {part.used.model}")
        side = side.model_copy(update={"runtime": part.runtime_name})  # Builds had none until now.
    job.enter(f"loading the {role}", "load", role)
    whole = join_parts(parts, key)
    require_cache_taken_back(side, parts)
    homes = (home for model in stated.values() if isinstance(model, LocalModel) for home in list_homes(model.text))
    configs = (file for home in homes for file in list_settings_files(home) if file.is_file())
    whole.sources |= Fingerprint.take(configs).files  # They shape its answers.
    return whole


def _build_options(job: Job, options: dict[str, Any], builds: list[Built]) -> dict[str, Any]:
    """Return the options with a path for each build among their `args`, and add those builds to `builds`."""

    def build(value: Any) -> Any:
        if not is_built_option(value):
            return value
        builds.append(job.build(BuildSpec.model_validate(value)))
        return builds[-1].model

    return options | {"args": map_args(options["args"], build)}


def _require_unchanged_since_import(job: Job, own: Fingerprint) -> None:
    """Ask for a fresh worker after an edit, since a module may read its checkpoint only as it is imported."""
    if any(_seen_by_code.get(path, digest) != digest for path, digest in own.files.items()):
        raise StaleWorkerError
    job.on_close.append(lambda: _seen_by_code.update(own.files))


def _require_available(job: Job, host: Host, name: str, side: SidePlan, role: Role) -> Any:
    """Require the runtime and the device, and return the runtime's options, validated."""
    job.enter("importing the runtime", "load", role, Clock.START)
    kind = _import_runtime(name, side)
    try:
        options = kind.Options.model_validate(side.options)
    except ValidationError as error:  # Planning doesn't know a built model's runtime, or one in the user's file.
        mistakes = explain_in_one_line(error, kind.Options, side.options)
        raise CaseError("load", f"options of runtime {shorten_runtime_name(name)}: {mistakes}") from None
    try:
        host.require_available(kind, side.device, options)
    except UnavailableError:
        require_possible_device(name, side, role)  # The plan doesn't know a built model's runtime.
        raise
    job.enter(f"loading the {role}", "load", role)
    return options


def _import_runtime(name: str, side: SidePlan) -> type[Runtime]:
    try:
        kind = load_runtime(name)
    except CaseError as error:
        if side.environment and isinstance(error.__cause__, ImportError):
            advice = "its file is also imported outside the `environment`, so import that within its methods"
            raise CaseError("load", f"{name} needs {error.__cause__.name}, which is absent here; {advice}") from error
        raise
    if side.model is None and kind.needs_model:
        raise CaseError("load", NOTHING_TO_RUN)
    return kind


def _download(job: Job, file: hub.HubFile, kind: type[Runtime]) -> str:
    if not file.name:
        job.get_commit(file)  # Its files' URLs don't show that it couldn't be resolved.
        return str(kind.fetch_repository(lambda name: job.fetch_if_there(file.with_name(name).url, "load")))
    model = job.fetch(file.url, "load")
    weights = list_weights(model, kind)
    if kind.follows_links:
        for part in weights:
            job.fetch(file.with_name(str(Path(file.name).with_name(part.name))).url, "load")
    elif weights:
        with job.setting_up("downloading", "load"):
            model = hub.copy_with_weights(file, job.get_commit(file), weights)
    return str(model)


def _require_model_file(model: str) -> Path | None:
    path = user_code.get_file(model)
    if not model or path.is_dir():
        return None
    try:
        require_file(path)
    except DataError as error:
        raise CaseError("load", str(error)) from None
    return path


def _weigh_checkpoint(folder: str) -> int:
    return sum(file.stat().st_size for file in Path(folder).glob("*.safetensors")) if folder else 0


def _make_room(size: int) -> None:
    while _loaded and (
        len(_loaded) >= _MOST_MODELS or size + sum(x.file_bytes for x in _loaded.values()) > _MOST_BYTES
    ):
        _loaded.popitem(last=False)
