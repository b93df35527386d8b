"""These kinds of work look at a model or a runtime without running a case."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from orchestrator.common import dtypes
from orchestrator.common.errors import CaseError, UnavailableError
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.decoding.language_call import find_limits
from orchestrator.execution.decoding.loop import MADE_INPUTS
from orchestrator.execution.job import Job
from orchestrator.execution.rounded_pass import can_round
from orchestrator.execution.sides.side import Side
from orchestrator.execution.stage_memory import Clock
from orchestrator.execution.usual_inputs import complete_inputs
from orchestrator.execution.work import Work
from orchestrator.model_files.checkpoint import Checkpoint
from orchestrator.runtimes.decoding.configs import CONFIG
from orchestrator.runtimes.onnx.lookup_tables import list_onnx_nodes
from orchestrator.runtimes.onnx.quantisation import Quantisation, read_quantisation
from orchestrator.runtimes.registry import RUNTIMES
from orchestrator.specs.paths import find_local_file
from orchestrator.tensors.plain.signature import TensorInfo, find_info
from orchestrator.tensors.plain.token_inputs import IDS, MASK, POSITIONS

_QUANTISED_IR = re.compile(rb'type="FakeQuantize"|element_type="(i8|u8|i4|u4|nf4)"[^>]*offset=')


def _dump_info(info: TensorInfo) -> list[Any]:
    dtype = None if info.dtype is None else dtypes.name_of(info.dtype)
    return [info.name, dtype, info.shape, info.container, info.required]


def _load_info(fields: list[Any]) -> TensorInfo:
    name, dtype, shape, *others = fields
    return TensorInfo(name, dtype and dtypes.parse(dtype), None if shape is None else tuple(shape), *others)


SentInfo = Annotated[TensorInfo, PlainValidator(_load_info), PlainSerializer(_dump_info)]


@dataclass
class Devices:
    version: str | None
    present: list[str]
    absent: dict[str, str]


@dataclass
class TokenFacts:
    """These describe a model that takes texts of any length. If it has a cache, it is a decoder."""

    context: int | None
    vocabulary: int | None
    fixed_rows: int | None
    other_inputs: list[str]  # `generate` doesn't supply these.
    has_cache: bool
    takes_padding: bool  # It is told where padding lies, and what the positions are.
    scales_by_batch: bool


@dataclass
class Inspected:
    inputs: list[SentInfo]
    tokens: TokenFacts | None
    is_widened: bool  # It is float16, and the CPU computes it in float32.
    hides_overflows: bool  # It is widened, and no rounded pass can be made.
    vocabulary: int | None
    quantisation: Quantisation | None


@dataclass
class ReadSignature(Work[Inspected]):
    def perform(self, job: Job) -> Inspected:
        (model,) = CaseRun(job).sides
        inputs, file = list(model.runtime.signature or ()), model.runtime.request.model
        if model.plan.runtime == "transformers":
            inputs = complete_inputs(inputs, Checkpoint(file, find_local_file).read_settings(CONFIG))
        return Inspected(
            inputs=inputs,
            tokens=_read_token_facts(model),
            is_widened=model.runtime.widens_float16,
            hides_overflows=model.runtime.widens_float16 and not can_round(file),
            vocabulary=model.loaded.limits().vocabulary if find_info(IDS, inputs) in inputs else None,
            quantisation=_find_quantisation(file, model.runtime.precision),
        )


def _find_quantisation(model: str, precision: str | None) -> Quantisation | None:
    if model.lower().endswith(".onnx"):
        return read_quantisation(model)
    is_quantised_ir = model.lower().endswith(".xml") and _QUANTISED_IR.search(Path(model).read_bytes())
    return Quantisation(8) if is_quantised_ir or "int8" in (precision or "") else None


def _read_token_facts(model: Side) -> TokenFacts | None:
    feed, runtime = model.feed, model.runtime
    if feed.signature is None or not feed.takes_by_name(IDS) or feed.fixed_length:
        return None
    try:
        feed.cache.require_no_encoder()
        feed.cache.make_first_inputs(1)
        decoder = runtime.new_decoder()
    except CaseError:  # It is treated like any other model.
        return None
    rows = (find_info(IDS, feed.wants).shape or [None])[0]
    limits = find_limits(model)
    knows_positions = runtime.takes_only_tokens or feed.takes_by_name(POSITIONS) or limits.counts_tokens
    return TokenFacts(
        context=limits.context,
        vocabulary=limits.vocabulary,
        fixed_rows=rows if isinstance(rows, int) else None,
        other_inputs=sorted(feed.required_data - MADE_INPUTS - feed.cache.names),
        has_cache=decoder.has_cache,
        takes_padding=feed.takes_by_name(MASK) and knows_positions and decoder.passes_padding_on,
        scales_by_batch=_is_quantised_dynamically(runtime.request.model),
    )


def _is_quantised_dynamically(model: str) -> bool:
    if not model.lower().endswith(".onnx"):
        return False
    import onnx

    nodes = list_onnx_nodes(onnx.load(model, format="protobuf", load_external_data=False).graph)
    return any(node.operator.startswith("DynamicQuantize") for node in nodes)


@dataclass
class ListDevices(Work[Devices]):
    runtime: str

    def perform(self, job: Job) -> Devices:
        job.enter("importing the runtime", "load", clock=Clock.START)
        kind = RUNTIMES[self.runtime]
        kind.framework()
        if not (present := kind.devices()):
            raise UnavailableError("it finds no device")
        return Devices(version=kind.version(), present=present, absent=kind.explain_absent_devices())
