"""A loaded model is its runtime, with what is known of where it came from."""

import dataclasses
import functools
import hashlib
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.common.part_names import ENCODER
from orchestrator.execution.hosting.host import Host
from orchestrator.model_files.checkpoint import list_homes
from orchestrator.plan.dependencies import list_weights
from orchestrator.receipts.reads import Read
from orchestrator.records.results import PartRecord, SideRecord
from orchestrator.runtimes.base import Runtime
from orchestrator.runtimes.decoding.decoder import Limits
from orchestrator.runtimes.registry import load_runtime
from orchestrator.system.fingerprint import Fingerprint


class LoadKey(NamedTuple):
    model: str
    runtime: str | None
    device: str
    threads: int | None
    options: str
    folder: str
    files: str | None  # These are the case's `files`, which Python code may load.
    host: Host
    is_second: bool = False  # A reference that is the model once more must not share its state.


@dataclass(slots=True)
class Loaded:
    runtime: Runtime
    runtime_name: str  # A suite can name the runtime by this, from any folder.
    used: SideRecord
    load_ms: float
    file_bytes: int
    fingerprint: Fingerprint  # It covers all that the model was loaded from.
    sources: dict[str, str]  # These files are the user's own, so their digests are the same on any machine.
    key: LoadKey
    limits: Callable[[], Limits]
    parts: dict[str, "Loaded"] = field(default_factory=dict)  # An exported encoder-decoder has these.
    reads: set[Read] = field(default_factory=set)  # A watch heard of these as it was loaded.
    serial: int = field(default_factory=itertools.count().__next__)

    @property
    def host(self) -> Host:
        return self.key.host

    @property
    def kind(self) -> type[Runtime]:
        return load_runtime(self.runtime_name)

    @property
    def runtimes(self) -> dict[str, Runtime]:
        """These run its files. Each goes by its part, or by "" if it is the whole."""
        return {name: part.runtime for name, part in self.parts.items()} or {"": self.runtime}

    @property
    def files(self) -> dict[str, str]:
        """They go by the same names, and are on this machine."""
        return {name: runtime.request.model for name, runtime in self.runtimes.items()}

    @property
    def homes(self) -> list[str]:
        """Its configs may lie in or beside these, here or on the hub."""
        graphs = [part.used.model for part in self.parts.values() if part.used.model]
        return [home for graph in graphs for home in list_homes(graph)] or [self.used.model or ""]

    def load_another(self, model: Path, **options: Any) -> Runtime:
        """Load a temporary model, to be run in the same way but for these options."""
        own = self.runtime.request
        request = dataclasses.replace(own, model=str(model), options=own.options.model_copy(update=options))
        files = [model, *list_weights(model, self.kind)]
        return self.host.open(self.kind, request, files, once=True).runtime


def join_parts(parts: dict[str, Loaded], key: LoadKey) -> Loaded:
    first, loaded = parts[ENCODER], parts.values()
    request = dataclasses.replace(first.runtime.request, model="")
    runtime = key.host.join_parts(request, {name: part.runtime for name, part in parts.items()})
    records = {name: PartRecord.model_validate(part.used, from_attributes=True) for name, part in parts.items()}
    of_the_whole = {
        "model": ", ".join(each.model for each in records.values()),
        "model_sha256": hashlib.sha256("".join(str(x.model_sha256) for x in records.values()).encode()).hexdigest(),
        "revision": ", ".join(dict.fromkeys(each.revision for each in records.values() if each.revision)) or None,
        "precision": runtime.precision,
        "parts": records,
    }
    return Loaded(
        runtime,
        first.runtime_name,
        first.used.model_copy(update=of_the_whole),
        sum(part.load_ms for part in loaded),
        sum(part.file_bytes for part in loaded),
        functools.reduce(operator.or_, (part.fingerprint for part in loaded)),
        {path: digest for part in loaded for path, digest in part.sources.items()},
        key,
        Limits,
        parts,
    )
