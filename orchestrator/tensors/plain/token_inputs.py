"""Name the inputs that a text's tokens make, and the vector that stands for them all."""

IDS, MASK, POSITIONS = "input_ids", "attention_mask", "position_ids"
TYPES, CACHE_POSITIONS = "token_type_ids", "cache_position"
KEPT_LOGITS = "num_logits_to_keep", "logits_to_keep"  # Each says how many last tokens get logits, or is 0 for all.
EMBEDDING = "embedding"  # This output has one vector for each text.
