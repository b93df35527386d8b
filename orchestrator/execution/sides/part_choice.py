"""Finds the parts of a side's model, if it has any: those that its map names, or those in its folder."""

from pathlib import Path

from orchestrator.common.errors import CaseError
from orchestrator.common.part_names import DECODER, ENCODER, WITH_PAST, find_part_files
from orchestrator.execution.job import Job
from orchestrator.execution.sides.loaded import Loaded
from orchestrator.plan.plans import SidePlan
from orchestrator.runtimes.base import Runtime
from orchestrator.runtimes.decoding.cache_ports import CachePorts
from orchestrator.specs.models import BuildSpec, HubModel, NamedModel, parse_model


def find_parts_in(job: Job, model: NamedModel, kind: type[Runtime]) -> dict[str, NamedModel | BuildSpec]:
    """Return nothing unless the model is a folder with some part that the runtime would take."""
    is_a_folder = model.is_a_folder if isinstance(model, HubModel) else bool(model.text) and Path(model.text).is_dir()
    if not (kind.takes_parts and is_a_folder):
        return {}
    suffixes = kind.suffixes + (kind.also_loads or ())
    files = find_part_files(model.text, suffixes, lambda file: job.fetch_if_there(file, "load"))
    if files and (missing := [part for part in (ENCODER, DECODER) if part not in files]):
        what = f"the folder {model} has no `{missing[0]}`, which Optimum names {missing[0]}_model.onnx"
        raise CaseError("load", f"{what}; name a file, or each part: `model: {{encoder: …, decoder: …}}`")
    return {part: parse_model(file) for part, file in files.items()}


def require_cache_taken_back(side: SidePlan, parts: dict[str, Loaded]) -> None:
    """Without its third graph, an unmerged export would pass with its later steps untested."""
    decoder = parts[DECODER].runtime
    needs_another = any(map(CachePorts.is_output, decoder.output_names)) and not CachePorts(decoder.signature).names
    if needs_another and WITH_PAST not in parts and side.kv_cache:
        raise CaseError(
            "load",
            f"the part `{WITH_PAST}` is missing: `{DECODER}` gives out a cache, and nothing takes it back; "
            f"add {WITH_PAST}_model.onnx, give the merged decoder, or set `kv_cache: false`",
        )
