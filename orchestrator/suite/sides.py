"""A case's model and its reference, each with every key settled."""

from dataclasses import dataclass
from typing import Any

from orchestrator.data.specs import BuildSpec
from orchestrator.runtimes.base import can_load, default_runtime
from orchestrator.suite.case import Case


@dataclass(frozen=True, slots=True)
class SideSpec:
    model: BuildSpec | str | None
    runtime: str | None  # None until a built model shows its suffix.
    device: str
    threads: int | None
    options: dict[str, Any]
    postprocess: str | None


def model_side(case: Case) -> SideSpec | None:
    if case.actual is not None:
        return None
    runtime = case.runtime or _default(case.model)
    return SideSpec(case.model, runtime, case.device, case.threads, case.options or {}, case.postprocess)


def reference_side(case: Case) -> SideSpec | None:
    reference = case.reference
    if reference is None:
        return None
    given = reference.model_fields_set

    def key(name: str) -> Any:
        return getattr(reference if name in given else case, name)

    model, runtime = key("model"), key("runtime")
    # A runtime is inherited only if it can load the reference's model: OpenVINO can't run `reference.py:f`.
    if (
        "runtime" not in given
        and runtime
        and "model" in given
        and isinstance(model, str)
        and not can_load(runtime, model)
    ):
        runtime = None
    runtime = runtime or _default(model)
    own = model_side(case)
    inherits = own is not None and (
        own.runtime == runtime or (None in (own.runtime, runtime) and "runtime" not in given)
    )
    options = key("options") if inherits or "options" in given else None
    return SideSpec(model, runtime, key("device") or "cpu", key("threads"), options or {}, key("postprocess"))


def _default(model: BuildSpec | str | None) -> str | None:
    return default_runtime(model) if isinstance(model, str) else None
