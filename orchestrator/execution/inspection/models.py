"""Read what a model takes, and how it computes, without running it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from orchestrator.common import dtypes
from orchestrator.common.errors import CaseError
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.decoding.language_call import find_limits
from orchestrator.execution.decoding.loop import MADE_INPUTS
from orchestrator.execution.inspection.usual_inputs import complete_inputs
from orchestrator.execution.job import Job
from orchestrator.execution.rounded_pass import can_round
from orchestrator.execution.sides.side import Side
from orchestrator.execution.work import Work
from orchestrator.model_files.checkpoint import Checkpoint
from orchestrator.runtimes.decoding.configs import CONFIG
from orchestrator.runtimes.onnx.quantisation import Quantisation, read_quantisation
from orchestrator.specs.paths import find_local_file
from orchestrator.tensors.plain.signature import TensorInfo, find_info
from orchestrator.tensors.plain.token_inputs import IDS, MASK, POSITIONS

_QUANTISED_IR = re.compile(rb'type="FakeQuantize"|element_type="(i8|u8|i4|u4|nf4)"[^>]*offset=')
_NIBBLES_IN_IR = re.compile(rb'element_type="(i4|u4|nf4)"[^>]*offset=')
_HALF_IN_IR = re.compile(rb'element_type="b?f16"[^>]*offset=')  # OpenVINO saves weights so by default.
_NAMED_WIDTH = re.compile(r"\b(?:u?int|[IT]?Q|MXFP)([1-8])(?!\d)")  # A runtime says int8, or a GGUF says Q4_K.
_HALF = re.compile(r"float16|F16|tf32")


def _dump_info(info: TensorInfo) -> list[Any]:
    dtype = None if info.dtype is None else dtypes.name_of(info.dtype)
    return [info.name, dtype, info.shape, info.container, info.required]


def _load_info(fields: list[Any]) -> TensorInfo:
    name, dtype, shape, *others = fields
    return TensorInfo(name, dtype and dtypes.parse(dtype), None if shape is None else tuple(shape), *others)


SentInfo = Annotated[TensorInfo, PlainValidator(_load_info), PlainSerializer(_dump_info)]


@dataclass
class TokenFacts:
    """These describe a model that takes texts of any length. If it has a cache, it is a decoder."""

    context: int | None
    vocabulary: int | None
    fixed_rows: int | None
    other_inputs: list[str]  # `generate` doesn't supply these.
    has_cache: bool
    takes_padding: bool  # It is told where padding lies, and what the positions are.


@dataclass
class Inspected:
    inputs: list[SentInfo]
    tokens: TokenFacts | None
    is_widened: bool  # It is float16, and the CPU computes it in float32.
    hides_overflows: bool  # It is widened, and no rounded pass can be made.
    vocabulary: int | None
    quantisation: Quantisation | None
    is_float32: bool  # Nothing that it holds or computes is known to be narrower.


@dataclass
class ReadSignature(Work[Inspected]):
    def perform(self, job: Job) -> Inspected:
        (model,) = CaseRun(job).sides
        inputs, file = list(model.runtime.signature or ()), model.runtime.request.model
        if model.plan.runtime == "transformers":
            inputs = complete_inputs(inputs, Checkpoint(file, find_local_file).read_settings(CONFIG))
        precision = model.runtime.precision or ""
        ir = Path(file).read_bytes() if file.lower().endswith(".xml") else b""
        quantisation = _find_quantisation(file, ir, precision)
        is_half = model.runtime.widens_float16 or _HALF.search(precision) or _HALF_IN_IR.search(ir)
        return Inspected(
            inputs=inputs,
            tokens=_read_token_facts(model),
            is_widened=model.runtime.widens_float16,
            hides_overflows=model.runtime.widens_float16 and not can_round(file),
            vocabulary=model.loaded.limits().vocabulary if find_info(IDS, inputs) in inputs else None,
            quantisation=quantisation,
            is_float32=not (quantisation or is_half),
        )


def _find_quantisation(model: str, ir: bytes, precision: str) -> Quantisation | None:
    if model.lower().endswith(".onnx"):
        return read_quantisation(model)
    if _QUANTISED_IR.search(ir):
        return Quantisation(4 if _NIBBLES_IN_IR.search(ir) else 8)
    return Quantisation(int(named[1])) if (named := _NAMED_WIDTH.search(precision)) else None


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
    )
