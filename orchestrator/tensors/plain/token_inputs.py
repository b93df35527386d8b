"""Name the inputs that a text's tokens make."""

IDS, MASK, POSITIONS = "input_ids", "attention_mask", "position_ids"
TYPES, CACHE_POSITIONS = "token_type_ids", "cache_position"
