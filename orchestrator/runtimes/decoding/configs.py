"""A checkpoint's or an export's configuration says how long its texts may be."""

from collections.abc import Mapping
from typing import Any

CONFIG, GENAI_CONFIG = "config.json", "genai_config.json"
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")
_KINDS_THAT_STRETCH = ("yarn", "linear", "dynamic")


def read_context(config: Mapping[str, Any]) -> int | None:
    """Return the most tokens in a text. Scaled rotary positions reach beyond the length that was trained."""
    stated = next((config[key] for key in _CONTEXT_KEYS if type(config.get(key)) is int and config[key] > 0), None)
    rope = config.get("rope_parameters") or config.get("rope_scaling")
    if stated and isinstance(rope, dict) and rope.get("rope_type", rope.get("type")) in _KINDS_THAT_STRETCH:
        trained, factor = rope.get("original_max_position_embeddings") or stated, rope.get("factor") or 1
        return int(max(stated, trained * factor))
    return stated
