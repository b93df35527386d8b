"""A checkpoint's or an export's configuration says how long its texts may be."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.common.part_names import DECODER, ENCODER
from orchestrator.runtimes.decoding.decoder import Limits

CONFIG, GENAI_CONFIG = "config.json", "genai_config.json"
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")
_ENCODERS_KEYS = "max_encoder_position_embeddings", "max_position_embeddings"  # T5's `n_positions` is no limit.
_DECODERS_KEYS = "max_target_positions", "max_decoder_position_embeddings", "max_position_embeddings"
_KINDS_THAT_STRETCH = ("yarn", "linear", "dynamic")


def read_context(config: Mapping[str, Any], keys: Sequence[str] = _CONTEXT_KEYS) -> int | None:
    """Return the most tokens in a text. Scaled rotary positions reach beyond the length that was trained."""
    stated = next((config[key] for key in keys if type(config.get(key)) is int and config[key] > 0), None)
    rope = config.get("rope_parameters") or config.get("rope_scaling")
    if stated and isinstance(rope, dict) and rope.get("rope_type", rope.get("type")) in _KINDS_THAT_STRETCH:
        trained, factor = rope.get("original_max_position_embeddings") or stated, rope.get("factor") or 1
        return int(max(stated, trained * factor))
    return stated


def read_limits_of_parts(config: Mapping[str, Any]) -> tuple[Limits, Limits]:
    """Return an encoder's limits and its decoder's. Each may have a section of its own."""
    encoder, decoder = (config[x] if isinstance(config.get(x), dict) else config for x in (ENCODER, DECODER))
    return (
        Limits(read_context(encoder, _ENCODERS_KEYS), encoder.get("src_vocab_size") or encoder.get("vocab_size")),
        Limits(read_context(decoder, _DECODERS_KEYS)),
    )
