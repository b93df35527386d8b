"""Have a worker look at a model that `init` is given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator.common.errors import UsageError
from orchestrator.common.notices import Code
from orchestrator.common.wording import Unescaped, to_flow_yaml
from orchestrator.execution.inspection.models import Inspected, ReadSignature
from orchestrator.execution.task import Task
from orchestrator.plan.encoding import encode, list_paths
from orchestrator.plan.keys import get_adapter
from orchestrator.plan.mistakes import explain
from orchestrator.plan.plans import SidePlan
from orchestrator.runtimes.decoding.configs import CONFIG
from orchestrator.runtimes.registry import RUNTIMES, choose_default_runtime
from orchestrator.scheduler.pool import WorkerPool
from orchestrator.specs.models import API_KEY, GRAPH_SUFFIXES, CodeModel, parse_model
from orchestrator.specs.paths import is_on_hub
from orchestrator.tensors.plain.signature import TensorInfo

HEADING = """\
# Save this in the folder where you ran `init`, as paths are relative. Then, here and in CI:
#   orchestrator run FILE
"""
ALLOW_WIDENED = f"  allow_warnings: [{Code.FLOAT16_WIDENED}]  # only an .onnx file can be tried for float16 overflows\n"


@dataclass
class InspectedModel(Inspected):
    path: str  # It is kept as it was typed. For a server, it is the model's name.
    side: SidePlan
    names_runtime: bool  # Its suffix doesn't lead to it.
    key_variable: str | None = None  # It holds a server's `api_key`.

    @property
    def keys(self) -> dict[str, Any]:
        """A suite names the side by these."""
        runtime = {"runtime": self.side.runtime} if self.names_runtime else {}
        if not self.side.server:
            return {"model": self.path, **runtime}
        key = {API_KEY: Unescaped(f"${{env:{self.key_variable}}}")} if self.key_variable else {}
        return runtime | {"options": self.side.options | key}

    @property
    def stem(self) -> str:
        return (
            Path(self.path).name if self.side.server else parse_model(self.path).stem or Path(self.path).resolve().name
        )

    @property
    def required(self) -> list[TensorInfo]:
        return [info for info in self.inputs if info.required]

    @property
    def is_checkpoint(self) -> bool:
        return self.side.runtime == "transformers"

    @property
    def is_a_file(self) -> bool:
        return not (self.is_checkpoint or self.side.server or isinstance(self.side.model, CodeModel))

    @property
    def fixed_rows(self) -> int:
        """This is 1 if any number will do."""
        first = next((info.shape[0] for info in self.required if info.shape), None)
        return first if isinstance(first, int) else 1

    def render_heading(self) -> str:
        keys = f"name: {to_flow_yaml(self.stem)}\n\ndefaults:\n"
        keys += "".join(f"  {key}: {to_flow_yaml(value)}\n" for key, value in self.keys.items())
        return HEADING + keys + (ALLOW_WIDENED if self.hides_overflows else "")


def inspect_model(path: str, runtime: str | None, pool: WorkerPool) -> InspectedModel:
    try:
        located = get_adapter("model").validate_python(path, context=make_absolute)
    except ValidationError as error:
        raise UsageError(f"{path}: {next(explain(error, str, path)).message}") from None
    if runtime is None and Path(path, CONFIG).is_file() and located.suffix not in GRAPH_SUFFIXES:
        runtime = "transformers"
    name = runtime or choose_default_runtime(parse_model(path))
    if runtime is None and not RUNTIMES[name].is_installed() and path.lower().endswith(".onnx"):
        name = runtime = "onnx"
    RUNTIMES[name]
    return inspect_side(SidePlan(model=located, runtime=name), path, pool, names_runtime=runtime is not None)


def inspect_side(side: SidePlan, path: str, pool: WorkerPool, *, names_runtime: bool) -> InspectedModel:
    outcome = pool.perform(ReadSignature(), build_init_task(model=side))
    if fault := outcome.findings.fault:
        raise UsageError(fault.message)
    return InspectedModel(**vars(outcome.read_result()), path=path, side=side, names_runtime=names_runtime)


def build_init_task(**plan: Any) -> Task:
    encoded = {field: encode(field, value) for field, value in plan.items()}
    hub_files = [path for field, text in encoded.items() for path in list_paths(field, text) if is_on_hub(path)]
    return Task("init", encoded, str(Path.cwd()), devices=["cpu"], hub_files=hub_files)


def make_absolute(path: str) -> str:
    return path if is_on_hub(path) else str(Path(path).absolute())
