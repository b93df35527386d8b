"""Read what a model takes, and how it computes, without running it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from orchestrator.common import dtypes
from orchestrator.common.errors import CaseError
from orchestrator.execution.decoding.language_call import find_limits
from orchestrator.execution.decoding.loop import MADE_INPUTS
from orchestrator.execution.inspection.usual_inputs import complete_inputs
from orchestrator.execution.job import Job
from orchestrator.execution.rounded_pass import can_round
from orchestrator.execution.sides.export_settings import find_limits_of_parts
from orchestrator.execution.sides.loaded_models import load
from orchestrator.execution.sides.side import Side
from orchestrator.execution.work import Work
from orchestrator.model_files.checkpoint import Checkpoint
from orchestrator.runtimes.decoding.configs import CONFIG
from orchestrator.runtimes.decoding.decoder import Decoder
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
    """These describe a model that takes texts of any length."""

    context: int | None
    vocabulary: int | None
    fixed_rows: int | None
    other_inputs: list[str]  # `generate` doesn't supply these.
    takes_padding: bool  # It is told where padding lies, and what the positions are.


@dataclass
class Inspected:
    inputs: list[SentInfo]
    tokens: TokenFacts | None
    has_cache: bool  # So it is a decoder, or has one.
    has_an_encoder: bool
    has_parts: bool
    is_widened: bool  # It is float16, and the CPU computes it in float32.
    hides_overflows: bool  # It is widened, and no rounded pass can be made.
    vocabulary: int | None
    quantisation: Quantisation | None
    is_float32: bool  # Nothing that it holds or computes is known to be narrower.


@dataclass
class ReadSignature(Work[Inspected]):
    def perform(self, job: Job) -> Inspected:
        assert job.plan.model is not None
        model = Side(job, job.plan.model, "model", load(job, job.plan.model, "model"))
        job.on_close.append(model.close)
        runtime, files = model.runtime, list(model.loaded.files.values())
        inputs, precision = list(runtime.signature or ()), runtime.precision or ""
        if model.plan.runtime == "transformers":
            inputs = complete_inputs(inputs, Checkpoint(files[0], find_local_file).read_settings(CONFIG))
        irs = [Path(file).read_bytes() if file.lower().endswith(".xml") else b"" for file in files]
        quantised = [found for each in zip(files, irs, strict=True) if (found := _find_quantisation(*each, precision))]
        is_half = runtime.widens_float16 or _HALF.search(precision) or any(map(_HALF_IN_IR.search, irs))
        decoder = _open_decoder(model)
        return Inspected(
            inputs=inputs,
            tokens=_read_token_facts(model, decoder) if decoder and model.feed.takes_by_name(IDS) else None,
            has_cache=bool(decoder and decoder.has_cache),
            has_an_encoder=runtime.has_an_encoder,
            has_parts=bool(model.loaded.parts),
            is_widened=runtime.widens_float16,
            hides_overflows=runtime.widens_float16 and not can_round(model),
            vocabulary=model.loaded.limits().vocabulary if find_info(IDS, inputs) in inputs else None,
            quantisation=min(quantised, key=lambda each: (each.bits, not each.is_dynamic), default=None),
            is_float32=not (quantised or is_half),
        )


def _find_quantisation(model: str, ir: bytes, precision: str) -> Quantisation | None:
    if model.lower().endswith(".onnx"):
        return read_quantisation(model)
    if _QUANTISED_IR.search(ir):
        return Quantisation(4 if _NIBBLES_IN_IR.search(ir) else 8)
    return Quantisation(int(named[1])) if (named := _NAMED_WIDTH.search(precision)) else None


def _open_decoder(model: Side) -> Decoder | None:
    feed = model.feed
    if model.runtime.has_an_encoder:
        return model.runtime.new_decoder()
    if feed.signature is None or not feed.takes_by_name(IDS) or feed.fixed_length:
        return None
    try:
        feed.cache.require_no_encoder()
        feed.cache.make_first_inputs(1)
        return model.runtime.new_decoder()
    except CaseError:  # It is treated like any other model.
        return None


def _read_token_facts(model: Side, decoder: Decoder) -> TokenFacts:
    feed, runtime = model.feed, model.runtime
    rows = (find_info(IDS, feed.wants).shape or [None])[0]
    limits = find_limits_of_parts(model.job, model.loaded)[0] if runtime.has_an_encoder else find_limits(model)
    knows_positions = runtime.takes_only_tokens or feed.takes_by_name(POSITIONS) or limits.counts_tokens
    knows_positions |= runtime.has_an_encoder  # Its padding is on the right.
    return TokenFacts(
        context=limits.context,
        vocabulary=limits.vocabulary,
        fixed_rows=rows if isinstance(rows, int) else None,
        other_inputs=sorted(feed.required_data - MADE_INPUTS - feed.cache.names),
        takes_padding=feed.takes_by_name(MASK) and knows_positions and decoder.passes_padding_on,
    )
