"""A far host turns the worker's paths, options and limits into a far end's. Proxies stand in for what it holds."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterable
from importlib.machinery import PathFinder
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from orchestrator import user_code
from orchestrator.common import worker_calls
from orchestrator.common.dtypes import Values, map_parts
from orchestrator.common.errors import CaseError, UnavailableError
from orchestrator.environments import packages
from orchestrator.environments.far_end import mirror, server, wire
from orchestrator.environments.far_end.call_limits import LONGEST_WAIT
from orchestrator.environments.link import EndedError, Link, plan_launch
from orchestrator.execution.hosting.forwarding import ForwardingDecoder, ForwardingRuntime
from orchestrator.execution.hosting.host import Args, Host, Result
from orchestrator.execution.job import Job
from orchestrator.execution.on_host import runtime_calls
from orchestrator.execution.stage_memory import Clock
from orchestrator.plan.side_keys import EnvironmentSpec
from orchestrator.runtimes.base import Request, Runtime
from orchestrator.runtimes.command.runtime import Written, read_written
from orchestrator.runtimes.decoding.decoder import Decoder
from orchestrator.runtimes.decoding.parts_runtime import PartsRuntime
from orchestrator.runtimes.own_runtime import OwnRuntime, load_own_runtime
from orchestrator.system.fingerprint import Fingerprint, hash_file, list_files_to_send
from orchestrator.user_code.imported_code import ImportedCode
from orchestrator.user_code.imports import IMPORTER
from orchestrator.user_code.scope import Account

_LEAST_SECONDS_TO_ANSWER = 60
_SECONDS_PAST_TIMEOUT = 5  # The worker's supervisor should be the first to act.
_LINKED_FROM_BYTES = 2**24


class FarHost(Host):
    def __init__(self, job: Job, spec: EnvironmentSpec, made_python: str | None) -> None:
        super().__init__()
        self.job: Job | None = None
        patience = None if job.task.setup_timeout else max(job.task.timeout, _LEAST_SECONDS_TO_ANSWER)
        self.link = Link(plan_launch(spec, made_python, job.task.folder), patience, self._answer_far_end)
        self._root = f"{self.link.scratch}/files" if spec.launch else ""  # Our files lie below this there.
        self._has_packages = bool(spec.packages)
        self._sent: dict[str, Path] = {}  # A file's place there → the file here.
        if spec.has_own_python:
            self.call(runtime_calls.put_python_on_path)
        self._python = self.call(runtime_calls.get_interpreter)
        self.facts = self.call(runtime_calls.describe_environment, packages.list_names(spec.packages or []))

    @property
    def is_alive(self) -> bool:  # type: ignore[override]
        return self.link.is_open

    def begin(self, job: Job) -> None:
        if self.job is not job:
            self.job = job
            self.ask(server.Server.begin_case, (server.ITSELF, Path(self.get_place(str(Path.cwd()))), job.task.memory))
            job.after_close.append(lambda: self._end(job))

    def _end(self, job: Job) -> None:
        self.job = None
        if self.is_alive:
            imports: dict[str, ImportedCode] = self.ask(server.Server.end_case, (server.ITSELF,))
            self.link.log.wait_for_end_of_case()
            for place, code in imports.items():
                files = {str(file): code.files[each] for each in code.files if (file := self._find_own_file(each))}
                job.reads.imports_elsewhere[self._restore_paths(place)] = code._replace(files=files)
                IMPORTER.loaded = Fingerprint(files) | IMPORTER.loaded  # An edit to one then calls for a fresh worker.

    def ask(self, function: Callable[..., Any], args: tuple[Any, ...], hold_as: int = 0) -> Any:
        job = self.job
        if job and job.clock == Clock.CASE:
            self.link.limits = job.task.timeout + _SECONDS_PAST_TIMEOUT, job.task.memory or 0
        else:
            self.link.limits = LONGEST_WAIT, 0
        try:
            value = self.link.call(function, args, hold_as)
        except EndedError as error:
            when = f" while {job.stage}" if job else ""
            raise EndedError(error.reason, error.what + when, self._restore_paths(error.details)) from None
        if isinstance(value, wire.Failure):
            raise value._replace(text=self._restore_paths(value.text)).to_error()
        return value

    def _restore_paths(self, text: str) -> str:
        return text.replace(self._root, "") if self._root else text

    def call(self, function: Callable[[*Args], Result], *args: *Args) -> Result:
        return cast("Result", self.ask(function, args))

    def hold(self, function: Callable[[*Args], Result], *args: *Args) -> Result:
        return cast("Result", Held(self, function, *args))

    def receive_outputs(self, outputs: Values) -> Values:
        return read_written(outputs) if isinstance(outputs, Written) else outputs

    def get_place(self, path: str) -> str:
        return self._root + os.path.normpath(path) if self._root and path else path

    def _find_own_file(self, place: str) -> Path | None:
        return self._sent.get(place) if self._root else Path(place)

    def read_imports(self, code: str) -> Account:
        """Refuse code that misses its checkout there, and would get whatever is installed in its place."""
        account = super().read_imports(code)
        for name, entries in account.not_found_in.items() if self._root else ():
            own = [os.path.normpath(entry.removeprefix(self._root)) for entry in entries]
            if (found := PathFinder.find_spec(name, own)) and found.origin:
                advice = "list its folder in `files`, and find it from `__file__`"
                raise CaseError("load", f"sys.path leads to {found.origin}, which its `environment` lacks; {advice}")
        return account

    def _answer_far_end(self, name: str, args: tuple[Any, ...]) -> Any:
        """Do what the far end asks. Another machine gets to know of no file but those that were sent to it."""
        own = [self._find_own_file(str(each)) if isinstance(each, Path) else each for each in args]
        if any(isinstance(each, Path) and file is None for each, file in zip(args, own, strict=True)):
            raise CaseError("load", "the far end asked for a file that wasn't sent to it")
        return worker_calls.FUNCTIONS[name](*own)

    def _send(self, files: Iterable[Path], *, may_link: bool, keep: bool) -> None:
        assert self.job is not None
        found = list_files_to_send(files)
        self._sent |= {self.get_place(str(file)): file for file in found}
        with self.job.setting_up("sending files", "load"):
            self.call(mirror.place_files, [self._describe_file(file, may_link=may_link) for file in found], keep)

    def _describe_file(self, file: Path, *, may_link: bool) -> mirror.Sent:
        is_linked = may_link and file.stat().st_size >= _LINKED_FROM_BYTES
        return mirror.Sent(Path(self.get_place(str(file))), hash_file(file), is_linked, os.access(file, os.X_OK))

    def _send_options(self, kind: type[Runtime], options: Any, sent: Collection[Path] = ()) -> Any:
        """Send a built-in's options as plain data, and any others as their own class, which is loaded there too."""
        if type(options).__module__.startswith("orchestrator."):
            return SimpleNamespace(**self._move_paths(options.model_dump(), sent), model_extra=options.model_extra)
        stated = self._move_paths(options.model_dump(mode="json", by_alias=True, exclude_unset=True), sent)
        their_class = Held(self, getattr, self._hold_class(kind), "Options")
        return Held(self, server.call_method, their_class, "model_validate", stated)

    def _move_paths(self, value: Any, sent: Collection[Path]) -> Any:
        """Put each built model and each sent file at its place. Relative paths hold there as they are."""
        if isinstance(value, list | dict):
            return map_parts(lambda item: self._move_paths(item, sent), value)
        if isinstance(value, str) and Path(whole := os.path.expanduser(value)) in sent:  # noqa: PTH111 (any text)
            return self.get_place(whole)
        return Path(self.get_place(str(value))) if isinstance(value, Path) else value

    def _hold_class(self, kind: type) -> Any:
        if issubclass(kind, OwnRuntime):
            return Held(self, load_own_runtime, self.get_place(kind.reference))
        return Held(self, server.resolve_name, wire.qualify_name(kind))

    def require_available(self, kind: type[Runtime], device: str, options: Any) -> None:
        if self._root and self.job and issubclass(kind, OwnRuntime):
            code = [user_code.get_file(kind.reference), *map(Path, self.job.plan.files or ())]
            self._send(code, may_link=False, keep=True)
        try:
            if self._has_packages:
                self._require_among_packages(kind)
            their_options = self._send_options(kind, options)
            self.call(runtime_calls.require_available, self._hold_class(kind), device, their_options)
        except CaseError as error:
            raise wire.Failure(f"in its `environment` ({self._python}), {error}", error.reason).to_error() from None

    def _require_among_packages(self, kind: type[Runtime]) -> None:
        """Refuse a runtime that `packages` leave out, since it is absent on every machine."""
        try:
            self.call(runtime_calls.require_installed, self._hold_class(kind))
        except UnavailableError as error:
            raise CaseError("load", f"{str(error).partition(': pip install')[0]}; add it to `packages`") from None

    def open(
        self, kind: type[Runtime], request: Request, files: Iterable[Path], *, once: bool = False
    ) -> runtime_calls.Opened:
        model, folder = self.get_place(request.model), Path(self.get_place(str(request.folder)))
        sent = [path for path in dict.fromkeys(files) if path.is_file() or path.is_dir()] if self._root else []
        if self._root:
            has_weights_beside = request.model.lower().endswith(".onnx") and len(sent) > 1  # Links are refused then.
            self._send(sent, may_link=not has_weights_beside, keep=not once)
            self.call(mirror.make_folder, folder)
        options = self._send_options(kind, request.options, sent)
        there = dataclasses.replace(request, model=model, folder=folder, options=options)
        opened = self.hold(runtime_calls.open_runtime, self._hold_class(kind), there)
        if sent and once:
            self.call(mirror.remove, [self.get_place(str(file)) for file in sent])
        runtime = FarRuntime(self, kind, request, getattr, opened, "runtime")
        load_ms, version = (self.call(getattr, opened, name) for name in ("load_ms", "version"))
        return runtime_calls.Opened(runtime, load_ms, version)

    def join_parts(self, request: Request, parts: dict[str, Runtime]) -> Runtime:
        there = dataclasses.replace(request, options=None)
        return FarRuntime(self, PartsRuntime, request, runtime_calls.join_parts, there, parts)


class Held(wire.Handle):
    """This holds what `function(*args)` gives at a far end, which stays there for as long as the holder lasts."""

    def __init__(self, host: FarHost, function: Callable[..., Any], *args: Any) -> None:
        self._host = host
        self.number = host.link.number_handle(self)
        host.ask(function, args, hold_as=self.number)

    def _call_method(self, name: str, *args: Any) -> Any:
        return self._host.call(server.call_method, self, name, *args)

    def __call__(self) -> Any:
        return self._call_method("__call__")


class FarRuntime(Held, ForwardingRuntime):
    """This runtime's `request` has the worker's own paths. A benchmark's calls are bound and timed at the far end."""

    may_reuse_outputs = False

    def __init__(
        self, host: FarHost, kind: type[Runtime], request: Request, getter: Callable[..., Any], *args: Any
    ) -> None:
        """Hold the runtime that `getter(*args)` gives at the far end."""
        Runtime.__init__(self, request)
        Held.__init__(self, host, getter, *args)
        self._kind = kind
        vars(self).update(host.call(runtime_calls.read_traits, self))
        self.warnings += host.call(runtime_calls.take_warnings, self)

    def _has_own(self, method: str) -> bool:
        """Tell whether the runtime overrides a method. An inherited one isn't worth a round trip for every batch."""
        return getattr(self._kind, method) is not getattr(Runtime, method)

    def infer(self, inputs: Values) -> Values:
        return self._host.receive_outputs(self._call_method("infer", inputs))

    @property
    def can_reset(self) -> bool:
        return self._has_own("reset_state")

    def rest(self) -> None:
        if self._host.is_alive:
            self._call_method("rest")
            self.warnings += self._host.call(runtime_calls.take_warnings, self)

    def make_twin(self) -> Runtime | None:
        if not self._has_own("make_twin"):
            return None
        twin = FarRuntime(self._host, self._kind, self.request, server.call_method, self, "make_twin")
        twin.warnings = list(self.warnings)
        return twin

    def make_float64_twin(self) -> Runtime:
        return FarRuntime(self._host, self._kind, self.request, server.call_method, self, "make_float64_twin")

    def open_part(self, part: str) -> Runtime:
        return FarRuntime(self._host, self._kind, self.request, server.call_method, self, "open_part", part)

    def new_decoder(self) -> Decoder:
        return FarDecoder(self._host, self)


class FarDecoder(Held, ForwardingDecoder):
    """This decoder's cache never crosses."""

    def __init__(self, host: FarHost, runtime: FarRuntime) -> None:
        Held.__init__(self, host, server.call_method, runtime, "new_decoder")
        self.has_cache = host.call(getattr, self, "has_cache")
        self.passes_padding_on = host.call(getattr, self, "passes_padding_on")
